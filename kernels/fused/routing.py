"""How `auto` decides whether to fuse. Like the tiling, the choice does not depend on K."""

from tilemark.kernels.allreduce.auto import KIB, by_rule
from tilemark.kernels.fused import launch
from tilemark.kernels.gemm.problem import Problem
from tilemark.kernels.runtime.team import Team


def preferred(team: Team, problem: Problem) -> str:
    """The variant to take if it can run."""
    size_bytes = problem.out.size * problem.out.dtype.itemsize
    if not launch.is_hopper(team):
        return "unfused"
    if team.topology.shares_cards:
        # More ranks have too few dependable SMs for a persistent grid, and small outputs have a cheaper allreduce.
        return "fused_owners" if team.size <= 2 and size_bytes > 512 * KIB else "unfused"
    # A fused kernel does not split K, so it needs a tile of 64 columns for most of the SMs.
    fills = 4 * problem.n >= 3 * 64 * team.sm_count
    pushes = by_rule(team.size, size_bytes, True, False, team.has_multicast) == "low_latency"
    return "fused_push" if fills and pushes else "unfused"

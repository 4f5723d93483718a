"""How `auto` decides whether to fuse. Like the tiling, the choice does not depend on K."""

from tilemark.kernels.gemm.problem import Problem
from tilemark.kernels.runtime.team import Team


def preferred(team: Team, problem: Problem) -> tuple[str, ...]:
    """The fused variants that are expected to beat the two kernels, the best first."""
    return ("fused_push", "fused_owners") if problem.m <= 16 else ("fused_owners",)

"""Plan a product for ranks that share a Hopper card and are kept in step by an allreduce.

MPS gives a rank a number of SMs, and chooses which ones when a kernel starts. If all ranks start together, the last to
choose gets only some of its own, and the blocks that are left over wait for others to end: a full persistent grid takes
twice as long. Clusters of two make that more likely. So our grids leave SMs to spare, and have no clusters.
"""

from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.hopper import candidates, model
from tilemark.kernels.gemm.hopper.launch import steps_with
from tilemark.kernels.gemm.plan import Plan, Workspace
from tilemark.kernels.gemm.problem import Problem
from tilemark.kernels.gemm.variants import library_plan
from tilemark.kernels.runtime.team import Team


def dependable_sms(team: Team) -> int:
    """As many as a rank usually gets when it is the last to start. Measured with two ranks and with four."""
    if not team.topology.shares_cards:
        return team.sm_count
    return max(1, team.sm_count * (14 if team.size <= 2 else 11) // 16)


def product(team: Team, problem: Problem, workspace: Workspace) -> Plan:
    """A large product needs every SM that it can get, so the GPU deals it out tile by tile, in cuBLASLt's kernel."""
    device = team.device
    if problem.m > (128 if team.size > 2 else 512) and cublaslt.unmet(problem, device) is None:
        return library_plan(problem, device, workspace, shares_card=True)
    options = [
        (shape, grid._replace(clustered=False))
        for shape in candidates.shapes(problem)
        for grid in candidates.grids(shape, problem, dependable_sms(team))
        # Cutting K gains here only where there are too few tiles.
        if grid.parts == 1 or most_tiles(problem, shape.m, shape.n) < grid.blocks
    ]
    shape, grid = min(options, key=lambda option: model.estimate_us(option[0], option[1], problem, team.sm_count))
    return Plan("persistent", steps_with(problem, device, workspace, shape, grid))

"""Plan a product for ranks that share a Hopper card and are kept in step by an allreduce.

Under MPS, a persistent grid that needs all of its rank's SMs then takes about twice as long, as if its last blocks ran
after the others. One with room to spare, or with a block for each tile, loses much less.
"""

from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.hopper import candidates, model
from tilemark.kernels.gemm.hopper.launch import Grid, steps_with
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.plan import Plan, Workspace
from tilemark.kernels.gemm.problem import Problem
from tilemark.kernels.gemm.variants import library_plan
from tilemark.kernels.runtime.team import Team

_CROWDING_FACTOR = 1.1


def _is_crowded(team: Team, shape: Shape, grid: Grid) -> bool:
    return team.topology.shares_cards and 4 * grid.blocks > 3 * team.sm_count * shape.resident


def estimate_us(team: Team, problem: Problem, shape: Shape, grid: Grid) -> float:
    return model.estimate_us(shape, grid, problem, team.sm_count) * _CROWDING_FACTOR ** _is_crowded(team, shape, grid)


def product(team: Team, problem: Problem, workspace: Workspace) -> Plan:
    """A grid with room to spare, or else one that the GPU deals out tile by tile, as it does cuBLASLt's."""
    device = team.device
    if problem.m >= (256 if team.size > 2 else 1024) and cublaslt.unmet(problem, device) is None:
        return library_plan(problem, device, workspace, shares_card=True)
    options = [
        (shape, grid)
        for shape in candidates.shapes(problem)
        for grid in candidates.grids(shape, problem, team.sm_count)
        if not grid.shared_tiles or grid.shared_tiles == most_tiles(problem, shape.m, shape.n)
    ]
    shape, grid = min(options, key=lambda option: estimate_us(team, problem, *option))
    if _is_crowded(team, shape, grid) or problem.m > 64:
        grid = Grid(most_tiles(problem, shape.m, shape.n))
    return Plan("persistent", steps_with(problem, device, workspace, shape, grid))

"""A model of the persistent kernel's run time, which chooses its shape and grid."""

from dataclasses import dataclass

from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.hopper.candidates import grids, is_chained, scales_by_row, shapes, stage_bytes
from tilemark.kernels.gemm.hopper.launch import Grid, steps_along_k
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, typical_sizes
from tilemark.kernels.gemm.recipes import ceil_div


@dataclass(frozen=True)
class Costs:
    """Nanoseconds. A column is one row of the right operand against one slab, for one step."""

    launch: float = 1510
    # A block that fills its SM cannot set itself up while the previous kernel runs.
    launch_alone: float = 586
    unpack_launch: float = 2560
    unpack_kibibyte: float = 0.326
    multiply_slab: float = 20.2
    multiply_column: float = 1.19
    multiply_16_bit_column: float = 2.35
    promote_column: float = 0.0558
    scale_column: float = 1.75
    unpack_slab: float = 179
    unpack_beside_multiply: float = 7.72
    step_latency: float = 128
    load_latency: float = 839
    load_kibibyte: float = 7.07
    cache_kibibyte: float = 0.0773
    tile: float = 263
    store_column: float = 3.45
    post_column: float = 2.71
    join: float = 940
    join_part: float = 3.93
    join_column: float = 3.25


COSTS = Costs()


def _step_ns(shape: Shape, problem: AnyProblem, blocks_per_sm: int, costs: Costs) -> float:
    """A step is held up by one warpgroup's chain of work, by the SM's tensor cores, or by its loads."""
    if problem.recipe.a.swizzled:
        multiply = costs.multiply_slab + shape.width * costs.multiply_16_bit_column + costs.unpack_beside_multiply
        arithmetic = costs.unpack_slab
    else:
        multiply = costs.multiply_slab + shape.width * costs.multiply_column
        per_column = costs.promote_column + scales_by_row(shape, problem)[1] * costs.scale_column
        arithmetic = 0 if is_chained(problem) else shape.width * per_column
    return overlapped(
        shape.slabs * (multiply + arithmetic),
        costs.step_latency,
        blocks_per_sm * shape.warpgroups * shape.slabs * multiply,
        blocks_per_sm * shape.warpgroups * shape.slabs * arithmetic,
        blocks_per_sm * stage_bytes(shape, problem) / 1024 * costs.load_kibibyte,
        costs.load_latency / (shape.stages - 1),
    )


def estimate_us(shape: Shape, grid: Grid, problem: AnyProblem, sm_count: int, costs: Costs = COSTS) -> float:
    (m, n, _), steps = typical_sizes(problem), steps_along_k(problem)
    tiles = ceil_div(m, shape.m) * ceil_div(n, shape.n) * (problem.groups if isinstance(problem, GroupedProblem) else 1)
    blocks_per_sm, columns = (
        ceil_div(min(grid.blocks, max(tiles, grid.sharers)), sm_count),
        shape.width * shape.height / 64,
    )
    turns = ceil_div(tiles - grid.shared_tiles, grid.blocks)
    own_steps = turns * steps + ceil_div(grid.shared_tiles * steps, grid.sharers)
    per_tile = costs.tile + columns * (costs.post_column if shape.outboxes else costs.store_column)
    work = own_steps * _step_ns(shape, problem, blocks_per_sm, costs) + max(0, turns - 1) * per_tile
    cache = tiles * steps * stage_bytes(shape, problem) / 1024 * costs.cache_kibibyte * 132 / sm_count
    total = costs.launch + overlapped(work, cache, 1000 * memory_us(problem)) + per_tile
    total += costs.launch_alone * (blocks_per_sm == shape.resident)
    if grid.shared_tiles:
        parts = grid.sharers // grid.shared_tiles
        total += costs.join + parts * costs.join_part + (parts + 1) * columns * costs.join_column
    if problem.recipe.a.swizzled:
        rows = problem.m if shape.transposed else problem.n
        total += costs.unpack_launch + rows * problem.k * 2.5 / 1024 * costs.unpack_kibibyte
    return total / 1000


def choose(problem: AnyProblem, sm_count: int) -> tuple[float, Shape, Grid]:
    """The least estimate, and the shape and grid that have it."""
    options = [(shape, grid) for shape in shapes(problem) for grid in grids(shape, problem, sm_count)]
    return min(((estimate_us(*option, problem, sm_count), *option) for option in options), key=lambda x: x[0])

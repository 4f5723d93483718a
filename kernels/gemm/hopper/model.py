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

    launch: float = 1570
    # A block that fills its SM cannot set itself up while the previous kernel runs.
    launch_alone: float = 672
    unpack_launch: float = 2280
    unpack_kibibyte: float = 0.337
    multiply_slab: float = 21.3
    multiply_column: float = 1.2
    multiply_16_bit_column: float = 2.33
    promote_column: float = 0.0985
    scale_column: float = 1.77
    unpack_nvfp4_slab: float = 175
    unpack_fp8_slab: float = 192
    unpack_mxfp4_slab: float = 186
    unpack_beside_multiply: float = 13.9
    step_latency: float = 121
    scaled_step_latency: float = 129
    load_latency: float = 949
    load_kibibyte: float = 3.04
    cache_kibibyte: float = 0.0803
    memory_factor: float = 0.974
    transpose_column: float = 0.0232
    earlier_tile_share: float = 1.23
    tile: float = 88.7
    store_column: float = 3.21
    post_column: float = 2.05
    join: float = 910
    join_part: float = 4.3
    join_column: float = 3.53


COSTS = Costs()


def _step_ns(shape: Shape, problem: AnyProblem, blocks_per_sm: int, costs: Costs) -> float:
    """A step is held up by one warpgroup's chain of work, by the SM's tensor cores, or by its loads."""
    if problem.recipe.a.swizzled:
        multiply = costs.multiply_slab + shape.width * costs.multiply_16_bit_column + costs.unpack_beside_multiply
        packed = costs.unpack_mxfp4_slab if problem.recipe.a.type.e8m0 else costs.unpack_nvfp4_slab
        arithmetic = packed if problem.recipe.packed else costs.unpack_fp8_slab
    else:
        multiply = costs.multiply_slab + shape.width * costs.multiply_column
        per_column = costs.promote_column + scales_by_row(shape, problem)[1] * costs.scale_column
        arithmetic = 0 if is_chained(problem) else shape.width * per_column
    return overlapped(
        shape.slabs * (multiply + arithmetic),
        costs.scaled_step_latency if problem.recipe.a.block_k else costs.step_latency,
        blocks_per_sm * shape.warpgroups * shape.slabs * multiply,
        blocks_per_sm * shape.warpgroups * shape.slabs * arithmetic,
        blocks_per_sm * stage_bytes(shape, problem) / 1024 * costs.load_kibibyte,
        costs.load_latency / (shape.stages - 1),
    )


def estimate_us(shape: Shape, grid: Grid, problem: AnyProblem, sm_count: int, costs: Costs = COSTS) -> float:
    (m, n, _), steps = typical_sizes(problem), steps_along_k(problem)
    tiles = ceil_div(m, shape.m) * ceil_div(n, shape.n) * (problem.groups if isinstance(problem, GroupedProblem) else 1)
    blocks, columns = min(grid.blocks, max(tiles, grid.sharers)), shape.width * shape.height / 64
    blocks_per_sm, sms = ceil_div(blocks, sm_count), min(blocks, sm_count)
    step = _step_ns(shape, problem, blocks_per_sm, costs) / blocks_per_sm
    cache = tiles * steps * stage_bytes(shape, problem) / 1024 * costs.cache_kibibyte * 132 / sm_count
    memory = 1000 * memory_us(problem, sm_count) * costs.memory_factor

    def round_ns(count: int, own_steps: int) -> float:
        """SMs that work on `count` tiles at once share L2 and memory among them."""
        return overlapped(own_steps * step, cache * count / tiles, memory * count / tiles) if count else 0

    rounds, rest = divmod(tiles - grid.shared_tiles, sms)
    per_tile = costs.tile + columns * (costs.post_column if shape.outboxes else costs.store_column)
    per_tile += columns * costs.transpose_column * shape.transposed
    total = costs.launch + rounds * round_ns(sms, steps) + round_ns(rest, steps) + per_tile
    total += max(0, ceil_div(tiles - grid.shared_tiles, blocks) - 1) * per_tile * costs.earlier_tile_share
    total += costs.launch_alone * (blocks_per_sm == shape.resident)
    if grid.shared_tiles:
        parts = grid.sharers // grid.shared_tiles
        total += round_ns(grid.shared_tiles, ceil_div(steps, parts) * ceil_div(grid.sharers, sm_count))
        total += costs.join + parts * costs.join_part + (parts + 1) * columns * costs.join_column
    if problem.recipe.a.swizzled:
        rows = problem.m if shape.transposed else problem.n
        total += costs.unpack_launch + rows * problem.k * 2.5 / 1024 * costs.unpack_kibibyte
    return total / 1000


def choose(problem: AnyProblem, sm_count: int) -> tuple[float, Shape, Grid]:
    """The least estimate, and the shape and grid that have it."""
    options = [(shape, grid) for shape in shapes(problem) for grid in grids(shape, problem, sm_count)]
    return min(((estimate_us(*option, problem, sm_count), *option) for option in options), key=lambda x: x[0])

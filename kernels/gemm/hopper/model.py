"""A model of the persistent kernel's run time, which chooses its shape and grid."""

import math
from dataclasses import dataclass

from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.hopper.candidates import is_chained, options, scales_by_row, stage_bytes
from tilemark.kernels.gemm.hopper.launch import Grid, head_start_steps, is_paired, steps_along_k
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, typical_sizes
from tilemark.kernels.gemm.recipes import ceil_div


@dataclass(frozen=True)
class Costs:
    """Nanoseconds and ratios. A column is one row of the right operand against one slab, for one step."""

    launch: float = 1170
    # A grid that leaves no room for a second cannot set itself up while the previous kernel runs.
    launch_alone: float = 733
    head_start: float = 123
    unpack_launch: float = 1850
    unpack_kibibyte: float = 0.353
    multiply_slab: float = 49.7
    multiply_column: float = 0.945
    multiply_16_bit_column: float = 2.09
    scale_column: float = 1.75
    leapfrog_share: float = 0.684
    unpack_nvfp4_slab: float = 151
    unpack_fp8_slab: float = 226
    unpack_mxfp4_slab: float = 202
    unpack_beside_multiply: float = 30.4
    step_latency: float = 132
    # Blocks that start early take any free place, so some share an SM while others have none.
    second_block: float = 0.561
    load_latency: float = 924
    load_kibibyte: float = 4.74
    cache_kibibyte: float = 0.105
    # A's rows, and weights that a pair of blocks shares, put less load on L2 than other bytes.
    activation_share: float = 0.69
    paired_share: float = 0.65
    wide_paired_share: float = 0.855
    memory_factor: float = 0.939
    # When some SMs are idle, they are seldom spread evenly over the paths to memory.
    uneven_memory: float = 0.214
    # Groups are seldom equal, which makes more tiles.
    ragged_tiles: float = 0.864
    earlier_tile_share: float = 0.686
    tile: float = 345
    store_column: float = 4.06
    post_column: float = 2.96
    join: float = 702
    join_alone: float = 531
    join_part: float = 10.3
    join_column: float = 3.71


COSTS = Costs()


def _step_ns(shape: Shape, problem: AnyProblem, blocks_per_sm: float, costs: Costs) -> float:
    """A step is held up by one warpgroup's chain of work, by the SM's tensor cores, or by its loads."""
    if problem.recipe.a.swizzled:
        multiply = costs.multiply_slab + shape.width * costs.multiply_16_bit_column + costs.unpack_beside_multiply
        packed = costs.unpack_mxfp4_slab if problem.recipe.a.type.e8m0 else costs.unpack_nvfp4_slab
        arithmetic = packed if problem.recipe.packed else costs.unpack_fp8_slab
    else:
        multiply = costs.multiply_slab + shape.width * costs.multiply_column
        arithmetic = shape.width * costs.scale_column * (scales_by_row(shape, problem)[1] and not is_chained(problem))
    return overlapped(
        shape.slabs * (multiply + arithmetic * (costs.leapfrog_share if shape.leapfrogs else 1)),
        costs.step_latency if problem.recipe.a.block_k else 0,
        blocks_per_sm * shape.warpgroups * shape.slabs * multiply,
        blocks_per_sm * shape.warpgroups * shape.slabs * arithmetic,
        blocks_per_sm * stage_bytes(shape, problem) / 1024 * costs.load_kibibyte,
        costs.load_latency / (shape.stages - 1),
    )


def _cache_kibibytes(shape: Shape, grid: Grid, problem: AnyProblem, costs: Costs) -> float:
    """A step's load on L2."""
    paired_share = costs.paired_share if problem.m <= 256 else costs.wide_paired_share
    rows = shape.n * (paired_share if is_paired(problem, shape, grid) else 1) + shape.m * costs.activation_share
    return rows / (shape.height + shape.width) * stage_bytes(shape, problem) / 1024


def _tiles(shape: Shape, problem: AnyProblem, costs: Costs) -> float:
    m, n, _ = typical_sizes(problem)
    down: float = ceil_div(m, shape.m)
    if isinstance(problem, GroupedProblem):
        down = problem.groups * (down + costs.ragged_tiles * min(1, m / shape.m))
    return down * ceil_div(n, shape.n)


def _start_ns(shape: Shape, grid: Grid, problem: AnyProblem, sm_count: int, costs: Costs) -> float:
    total = costs.launch + costs.launch_alone * (2 * grid.blocks > sm_count * shape.resident)
    if problem.recipe.a.swizzled:
        rows = problem.m if shape.transposed else problem.n
        total += costs.unpack_launch + rows * problem.k * 2.5 / 1024 * costs.unpack_kibibyte
    return total - costs.head_start * bool(head_start_steps(problem, sm_count, shape, grid))


def estimate_us(shape: Shape, grid: Grid, problem: AnyProblem, sm_count: int, costs: Costs = COSTS) -> float:
    tiles, steps = _tiles(shape, problem, costs), steps_along_k(problem)
    blocks, columns = min(grid.blocks, max(math.ceil(tiles), grid.sharers)), shape.width * shape.height / 64
    blocks_per_sm, sms = ceil_div(blocks, sm_count), min(blocks, sm_count)
    stacked = costs.second_block * (shape.resident == 2 and sm_count < 2 * blocks <= 2 * sm_count)
    step = _step_ns(shape, problem, blocks_per_sm + stacked, costs) / blocks_per_sm
    cache = tiles * steps * _cache_kibibytes(shape, grid, problem, costs) * costs.cache_kibibyte * 132 / sm_count
    memory = 1000 * memory_us(problem, sm_count) * costs.memory_factor

    def round_ns(count: float, workers: float, own_steps: int) -> float:
        """`workers` blocks that do `count` tiles at once share L2 and memory among them."""
        uneven = 1 + costs.uneven_memory * (sm_count / workers - 1) if sm_count / 2 < workers < sm_count else 1
        return overlapped(own_steps * step, cache * count / tiles, uneven * memory * count / tiles) if count else 0

    whole_tiles = tiles - grid.shared_tiles
    rounds, rest = divmod(whole_tiles, sms)
    per_tile = costs.tile + columns * (costs.post_column if shape.outboxes else costs.store_column)
    total = _start_ns(shape, grid, problem, sm_count, costs)
    total += rounds * round_ns(sms, sms, steps) + round_ns(rest, rest, steps)
    total += per_tile * (1 + max(0, math.ceil(whole_tiles / blocks) - 1) * costs.earlier_tile_share)
    if grid.shared_tiles:
        parts = grid.sharers // grid.shared_tiles
        total += round_ns(grid.shared_tiles, grid.sharers, ceil_div(steps, parts) * ceil_div(grid.sharers, sm_count))
        total += costs.join + costs.join_alone * (blocks_per_sm == shape.resident)
        total += parts * costs.join_part + (parts + 1) * columns * costs.join_column
    return total / 1000


def choose(problem: AnyProblem, sm_count: int) -> tuple[float, Shape, Grid]:
    """The least estimate, and the shape and grid that have it."""
    estimates = ((estimate_us(*option, problem, sm_count), *option) for option in options(problem, sm_count))
    return min(estimates, key=lambda x: x[0])

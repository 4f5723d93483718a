"""A model of the persistent kernel's run time, which chooses its shape and grid."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.hopper.candidates import is_chained, options, scales_by_row, stage_bytes
from tilemark.kernels.gemm.hopper.launch import Grid, steps_along_k
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.hopper.schedule import deal
from tilemark.kernels.gemm.hopper.succession import head_start_of
from tilemark.kernels.gemm.problem import AnyProblem, Problem, Split
from tilemark.kernels.gemm.recipes import ceil_div


@dataclass(frozen=True)
class Costs:
    """Nanoseconds and ratios. A column is one row of the right operand against one slab, for one step."""

    launch: float = 1600
    # A grid that leaves no room for a second cannot set itself up while the previous kernel runs.
    launch_alone: float = 556
    head_start: float = 586
    unpack_launch: float = 2080
    unpack_kibibyte: float = 0.267
    multiply_slab: float = 99.7
    # With no scales to read, a leapfrogging slab hides part of that.
    unscaled_leapfrog_slab: float = 75.9
    multiply_column: float = 0.563
    multiply_16_bit_column: float = 1.69
    scale_column: float = 0.929
    # Columns' scales are read from shared memory, which holds up the other warpgroups' multiplications.
    scale_contention: float = 0.561
    leapfrog_share: float = 1.03
    unpack_nvfp4_slab: float = 207
    unpack_fp8_slab: float = 254
    unpack_mxfp4_slab: float = 214
    unpack_beside_multiply: float = 13.5
    step_latency: float = 134
    unscaled_step_latency: float = 59.3
    # Blocks that start early take any free place, so some share an SM while others have none.
    second_block: float = 0.0804
    load_latency: float = 1040
    load_kibibyte: float = 7.08
    cache_kibibyte: float = 0.142
    # A's rows, and weights that a pair of blocks shares, put less load on L2 than other bytes.
    activation_share: float = 0.224
    paired_share: float = 0.556
    memory_factor: float = 0.85
    # When some SMs are idle, they are seldom spread evenly over the paths to memory.
    uneven_memory: float = 0.26
    # Nor are they when some have two blocks and others one.
    uneven_blocks: float = 0.226
    # Memory is kept less busy by a second block on each SM, by a short ring, and by tiles that are cut.
    two_blocks: float = 1.02
    short_ring: float = 0.658
    cut_memory: float = 1.06
    transposed_scale_share: float = 0.85
    three_warpgroups: float = 1.01
    three_narrow_warpgroups: float = 0.772
    earlier_tile_share: float = 1.42
    tile: float = 31.7
    store_column: float = 3.05
    post_column: float = 2.31
    join: float = 684
    join_alone: float = 153
    join_part: float = 34.4
    join_column: float = 3.79


COSTS = Costs()


def _step_ns(shape: Shape, problem: AnyProblem, blocks_per_sm: float, costs: Costs) -> float:
    """A step is held up by one warpgroup's chain of work, by the SM's tensor cores, or by its loads."""
    if problem.recipe.a.swizzled:
        multiply = costs.multiply_slab + shape.width * costs.multiply_16_bit_column + costs.unpack_beside_multiply
        packed = costs.unpack_mxfp4_slab if problem.recipe.a.type.e8m0 else costs.unpack_nvfp4_slab
        arithmetic = packed if problem.recipe.packed else costs.unpack_fp8_slab
    else:
        slab = costs.unscaled_leapfrog_slab if shape.leapfrogs and not problem.recipe.a.block_k else costs.multiply_slab
        multiply = slab + shape.width * costs.multiply_column
        arithmetic = shape.width * costs.scale_column * (scales_by_row(shape, problem)[1] and not is_chained(problem))
        arithmetic *= costs.transposed_scale_share if shape.transposed else 1
    contention = 0 if problem.recipe.a.swizzled else costs.scale_contention
    step = overlapped(
        shape.slabs * (multiply + arithmetic * (costs.leapfrog_share if shape.leapfrogs else 1)),
        costs.step_latency if problem.recipe.a.block_k else costs.unscaled_step_latency,
        blocks_per_sm * shape.warpgroups * shape.slabs * (multiply + arithmetic * contention),
        blocks_per_sm * shape.warpgroups * shape.slabs * arithmetic,
        blocks_per_sm * stage_bytes(shape, problem) / 1024 * costs.load_kibibyte,
        costs.load_latency / (shape.stages - 1),
    )
    crowding = costs.three_warpgroups if shape.width > 64 else costs.three_narrow_warpgroups
    return step * (crowding if shape.warpgroups == 3 else 1)


def _cache_kibibytes(shape: Shape, grid: Grid, problem: AnyProblem, costs: Costs) -> float:
    """A step's load on L2."""
    rows = (
        shape.n * (costs.paired_share if grid.clustered and problem.m <= 256 else 1) + shape.m * costs.activation_share
    )
    return rows / (shape.height + shape.width) * stage_bytes(shape, problem) / 1024


@lru_cache(maxsize=256)
def _bands(rows: int, groups: int, height: int) -> tuple[int, int]:
    """The rows of tiles if the groups are equal, and if their sizes follow Zipf's law, as experts' loads roughly do."""
    loads = np.ones(groups), 1 / np.arange(1, groups + 1)
    sizes = [np.diff(np.round(rows * np.cumsum([0, *load]) / load.sum())) for load in loads]
    even, skewed = (int(np.ceil(size / height).sum()) for size in sizes)
    return even, skewed


def _tile_counts(shape: Shape, problem: AnyProblem) -> list[int]:
    """Likely counts, since the sizes of groups are known only on the device."""
    if isinstance(problem, Problem) or problem.split is Split.NONE:
        return [most_tiles(problem, shape.m, shape.n)]
    if problem.split is Split.M:
        return [bands * ceil_div(problem.n, shape.n) for bands in _bands(problem.m, problem.groups, shape.m)]
    return [bands * ceil_div(problem.m, shape.m) for bands in _bands(problem.n, problem.groups, shape.n)]


def _start_ns(shape: Shape, grid: Grid, problem: AnyProblem, sm_count: int, costs: Costs) -> float:
    total = costs.launch + costs.launch_alone * (2 * grid.blocks > sm_count * shape.resident)
    if problem.recipe.a.swizzled:
        rows = problem.m if shape.transposed else problem.n
        total += costs.unpack_launch + rows * problem.k * 2.5 / 1024 * costs.unpack_kibibyte
    return total - costs.head_start * bool(head_start_of(problem, sm_count, shape, grid.blocks).steps)


def _work_ns(shape: Shape, grid: Grid, tiles: int, problem: AnyProblem, sm_count: int, costs: Costs) -> float:
    steps, cache_kibibytes = steps_along_k(problem), _cache_kibibytes(shape, grid, problem, costs)
    schedule, columns = deal(tiles, grid.blocks, steps, grid.parts), shape.width * shape.height / 64
    parts, shared_tiles = schedule.parts, schedule.rest * (schedule.parts > 1)
    blocks = min(grid.blocks, max(tiles, shared_tiles * parts))
    blocks_per_sm, sms = ceil_div(blocks, sm_count), min(blocks, sm_count)
    stacked = costs.second_block * (shape.resident == 2 and sm_count < 2 * blocks < 2 * sm_count)
    step = _step_ns(shape, problem, blocks_per_sm + stacked, costs) / blocks_per_sm
    cache = tiles * steps * cache_kibibytes * costs.cache_kibibyte * 132 / sm_count
    memory = 1000 * memory_us(problem, sm_count) * costs.memory_factor * (costs.cut_memory if shared_tiles else 1)
    if steps > shape.stages:
        memory *= 1 + costs.short_ring / shape.stages
    if blocks_per_sm == 2:
        memory *= costs.two_blocks + costs.uneven_blocks * (2 * sm_count / blocks - 1)

    def round_ns(count: float, workers: float, own_steps: int) -> float:
        """`workers` blocks that do `count` tiles at once share L2 and memory among them."""
        uneven = 1 + costs.uneven_memory * (sm_count / workers - 1) if sm_count / 2 < workers < sm_count else 1
        return overlapped(own_steps * step, cache * count / tiles, uneven * memory * count / tiles) if count else 0

    whole_tiles = tiles - shared_tiles
    rounds, rest = divmod(whole_tiles, sms)
    per_tile = costs.tile + columns * (costs.post_column if shape.outboxes else costs.store_column)
    total = rounds * round_ns(sms, sms, steps) + round_ns(rest, rest, steps)
    total += per_tile * (1 + max(0, ceil_div(whole_tiles, blocks) - 1) * costs.earlier_tile_share)
    if shared_tiles:
        sharers = shared_tiles * parts
        total += round_ns(shared_tiles, sharers, ceil_div(steps, parts) * ceil_div(sharers, sm_count))
        total += costs.join + costs.join_alone * (blocks_per_sm == shape.resident)
        total += parts * costs.join_part + (parts + 1) * columns * costs.join_column
    return float(total)


def estimate_us(shape: Shape, grid: Grid, problem: AnyProblem, sm_count: int, costs: Costs = COSTS) -> float:
    work = [_work_ns(shape, grid, tiles, problem, sm_count, costs) for tiles in _tile_counts(shape, problem)]
    return (_start_ns(shape, grid, problem, sm_count, costs) + sum(work) / len(work)) / 1000


def choose(problem: AnyProblem, sm_count: int) -> tuple[float, Shape, Grid]:
    """The least estimate, and the shape and grid that have it."""
    estimates = ((estimate_us(*option, problem, sm_count), *option) for option in options(problem, sm_count))
    return min(estimates, key=lambda x: x[0])

"""The shapes and grids with which the persistent kernel could run a problem."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.hopper.launch import Grid, steps_along_k
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Problem, Split, typical_sizes
from tilemark.kernels.gemm.recipes import ScalingType, ceil_div, round_up

# Of an SM's shared memory, the driver keeps 1 KiB for each resident block.
_SHARED_BYTES = 228 * 1024
_MOST_STAGES = 12
# A stage's barriers, and the scales of boxes that have only one.
_STAGE_EXTRA_BYTES = 40
_MOST_PARTS = 16
# Beyond this the schedule's arithmetic is not exact.
_MOST_CUT_STEPS = 2**30 // _MOST_PARTS**2

# Warpgroups, slabs, width, resident blocks and outboxes. Each leaves its threads the registers that they need.
_PROMOTING = (
    (1, 1, 8, 2, 0),
    (1, 1, 16, 2, 0),
    (2, 1, 16, 2, 0),
    (1, 1, 32, 2, 0),
    (2, 1, 32, 2, 0),
    (1, 1, 64, 2, 0),
    (1, 1, 128, 2, 0),
    (1, 1, 64, 1, 0),
    (1, 1, 128, 1, 0),
    (2, 1, 64, 1, 0),
    (3, 1, 64, 1, 0),
    (2, 1, 128, 1, 2),
    (3, 1, 128, 1, 2),
    (2, 2, 128, 1, 4),
)
_CHAINED = (*_PROMOTING, (2, 1, 256, 1, 2))
_UNPACKING = (
    (1, 2, 16, 2, 0),
    (1, 1, 32, 2, 0),
    (1, 1, 64, 2, 0),
    (2, 2, 64, 1, 0),
    (2, 1, 128, 1, 2),
    (3, 1, 128, 1, 2),
    (2, 2, 128, 1, 2),
    (2, 1, 256, 1, 4),
)


def is_chained(problem: AnyProblem) -> bool:
    """Whether sums stay in the tensor core for all of K, with no decoding."""
    return problem.fast_accum or problem.a.data.dtype.itemsize == 2


def scales_by_row(shape: Shape, problem: AnyProblem) -> tuple[bool, bool]:
    """Whether the left and the right operand have an fp32 scale for each row in each step."""
    a, b = (scaling.type is ScalingType.BlockWise1x128 for scaling in (problem.recipe.a, problem.recipe.b))
    return (b, a) if shape.transposed else (a, b)


def stage_bytes(shape: Shape, problem: AnyProblem) -> int:
    recipe = problem.recipe
    if recipe.a.swizzled:
        return shape.height * (128 // recipe.values_per_byte + 128 // recipe.a.type.k) + shape.width * 256
    left, right = scales_by_row(shape, problem)
    # A scale for 128 rows is spread over those of a box that is not filled.
    narrowed = shape.eighths < 8 and recipe.a.block_k != 0
    return shape.height * (128 + 4 * (left or narrowed)) + shape.width * (128 + 4 * (right or narrowed))


def _fitted(shape: Shape, problem: AnyProblem) -> Shape:
    """The shape with as many stages as shared memory holds, and without outboxes where TMA cannot store.

    Nor has it any with a courier, which would have to wait for TMA's stores.
    """
    out_bytes = problem.out.dtype.itemsize
    is_matrix = isinstance(problem, Problem) or problem.split is Split.M
    outboxes = shape.outboxes if out_bytes == 2 and is_matrix and not shape.courier and shape.eighths == 8 else 0

    def stages_beside(outboxes: int) -> int:
        pieces = shape.warpgroups * (max(1, outboxes) * 64 * min(64, shape.width) * out_bytes + 512)
        room = _SHARED_BYTES // shape.resident - 1024 - pieces - 128
        return min(_MOST_STAGES, room // (stage_bytes(shape, problem) + _STAGE_EXTRA_BYTES))

    # A stage is worth more than a warpgroup's third and fourth outbox.
    outboxes = max(outboxes, min(outboxes, 2), key=stages_beside)
    # A promotion that outlasts a multiplication keeps the warpgroups out of step by itself.
    slow_promotion = scales_by_row(shape, problem)[1] and shape.height * shape.width > 128 * 128
    take_turns = shape.warpgroups > 1 and shape.width >= 64 and not is_chained(problem) and not slow_promotion
    return replace(shape, stages=stages_beside(outboxes), outboxes=outboxes, take_turns=take_turns)


def _suits(shape: Shape, problem: AnyProblem) -> bool:
    m, n, _ = typical_sizes(problem)
    if isinstance(problem, GroupedProblem) and (shape.width, shape.resident) in ((8, 2), (128, 2)):
        # These gain little with equal groups, and lose up to a fifth with unequal ones.
        return False
    if shape.courier:
        # Every thread of a warpgroup needs 16 bytes of the tile to itself.
        m = max(m, 16)
    # Rule out a tile that is mostly empty, or a narrow one that would read B twice. Microscaled tiles start at 16 rows.
    if shape.m >= 2 * max(m, 8 if isinstance(problem, Problem) else 32) or (shape.width < 32 and shape.m < m):
        return shape.m == 16 and problem.recipe.a.swizzled and shape.m >= m
    if problem.recipe.a.swizzled:
        return shape.transposed or (isinstance(problem, Problem) and m > n)
    left, right = scales_by_row(shape, problem)
    if shape.width < 32 or m <= 32:
        return shape.transposed
    if (shape.warpgroups, shape.width) == (3, 64):
        return shape.transposed and left == right
    # A scale for each row is cheapest on the left.
    return left if left != right else not shape.transposed or shape.warpgroups == 3


def shapes(problem: AnyProblem, courier: bool = False) -> Iterator[Shape]:
    table = _UNPACKING if problem.recipe.a.swizzled else _CHAINED if is_chained(problem) else _PROMOTING
    for warpgroups, slabs, width, resident, outboxes in table:
        for transposed in (True, False):
            shape = _fitted(
                Shape(warpgroups, slabs, width, 0, transposed, resident, outboxes, courier=courier), problem
            )
            if shape.stages >= 2 and _suits(shape, problem):
                yield shape


def fewest_blocks(tiles: int, most: int) -> int:
    """As few as take no more turns than `most` would, and an even number if possible."""
    return min(round_up(ceil_div(tiles, ceil_div(tiles, most)), 2), tiles, most)


def _narrowed(shape: Shape, problem: AnyProblem, sm_count: int) -> Iterator[Shape]:
    """The narrowest form of a shape that takes no more turns, if that evens out the SMs' shares of the weights."""
    tiles = most_tiles(problem, shape.m, shape.n)
    suits = isinstance(problem, Problem) and problem.m <= 64 and not problem.recipe.a.swizzled
    if suits and shape.n >= 64 and shape.warpgroups < 3 and 2 * tiles > sm_count:
        forms = (_fitted(replace(shape, eighths=eighths), problem) for eighths in (5, 6, 7))
        yield from islice((x for x in forms if most_tiles(problem, x.m, x.n) <= round_up(tiles, sm_count)), 1)


def _cuts(room: int, steps: int) -> list[int]:
    """Numbers of parts worth trying, where there are blocks for `room` of them."""
    most = min(room, steps // 2, _MOST_PARTS) if steps < _MOST_CUT_STEPS else 1
    return sorted({most, most // 2, min(most, 2)} - {0, 1})


def grids(shape: Shape, problem: AnyProblem, sm_count: int) -> Iterator[Grid]:
    tiles, steps = most_tiles(problem, shape.m, shape.n), steps_along_k(problem)
    for blocks in range(sm_count, sm_count * shape.resident + 1, sm_count):
        if isinstance(problem, GroupedProblem):
            yield Grid(min(blocks, tiles))
            # How many tiles are left over is not known here, so these bounds allow only parts of several steps.
            yield from (Grid(blocks, parts) for parts in _cuts(steps // 8, steps)[-1:])
            continue
        same_weights, fewest = ceil_div(problem.m, shape.m) % 2 == 0, fewest_blocks(tiles, blocks)
        yield Grid(fewest, clustered=same_weights and fewest % 2 == 0)
        for parts in _cuts(blocks // (tiles % blocks or blocks), steps):
            has_round = tiles > blocks
            yield Grid(blocks if has_round else tiles * parts, parts, same_weights and has_round and blocks % 2 == 0)


def options(problem: AnyProblem, sm_count: int) -> Iterator[tuple[Shape, Grid]]:
    for shape in shapes(problem):
        yield from ((shape, grid) for grid in grids(shape, problem, sm_count))
        for narrow in _narrowed(shape, problem, sm_count):
            yield from ((narrow, grid) for grid in grids(narrow, problem, sm_count) if grid.parts == 1)

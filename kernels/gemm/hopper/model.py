"""Choose the persistent kernel's shape and grid."""

from dataclasses import replace

from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.hopper.launch import Grid, steps_along_k
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Split, typical_sizes
from tilemark.kernels.runtime.device import Device

# Of an SM's shared memory, the driver keeps 1 KiB for each resident block.
_SHARED_BYTES = 228 * 1024
_MOST_STAGES = 10


def fitted(shape: Shape, problem: AnyProblem) -> Shape:
    """The shape with as many stages as shared memory holds, and without outboxes where TMA cannot store."""
    recipe, out_bytes = problem.recipe, problem.out.dtype.itemsize
    ragged_columns = isinstance(problem, GroupedProblem) and problem.split is not Split.M
    outboxes = shape.outboxes if out_bytes == 2 and not ragged_columns else 0
    if recipe.a.swizzled:
        stage = shape.height * (128 // recipe.values_per_byte + 128 // recipe.b.type.k) + shape.width * 256
    else:
        stage = (shape.height + shape.width) * (132 if recipe.a.block_k else 128)
    pieces = shape.warpgroups * (max(1, outboxes) * 64 * min(64, shape.width) * out_bytes + 512)
    room = (
        _SHARED_BYTES // shape.resident - 1024 - pieces - 256 - shape.paired * 64 * (128 // recipe.values_per_byte + 8)
    )
    return replace(shape, stages=min(_MOST_STAGES, room // stage), outboxes=outboxes)


def choose(problem: AnyProblem, device: Device) -> tuple[Shape, Grid]:
    m = typical_sizes(problem)[0]
    if m <= 16:
        shape = Shape(1, 1, 16, 0, True, 2, 0, 1)
    elif problem.recipe.a.swizzled:
        shape = Shape(2, 1, 64, 0, True, 1) if m <= 64 else Shape(2, 2, 128, 0, True, 1, 2)
    else:
        shape = (
            Shape(1, 1, 64, 0, False, 2, 0, 1)
            if m <= 128
            else Shape(2, 2, 128, 0, problem.recipe.name == "block_128x128_1x128", 1, 4, 3)
        )
    tiles = most_tiles(problem, shape.m, shape.n)
    splits = 1 if isinstance(problem, GroupedProblem) else min(device.sm_count // tiles, steps_along_k(problem) // 2, 6)
    grid = Grid(tiles * splits, tiles, tiles * splits) if splits > 1 else Grid(min(device.sm_count, tiles))
    return fitted(shape, problem), grid

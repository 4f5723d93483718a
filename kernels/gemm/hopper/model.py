"""Choose the persistent kernel's shape and grid."""

from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.hopper.launch import Grid
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.problem import typical_sizes


def choose(problem, device):
    m = typical_sizes(problem)[0]
    shape = (
        Shape(2, 1, 16, 8, True)
        if m <= 16
        else Shape(2, 1, 64, 8, True)
        if m <= 64
        else Shape(2, 2, 128, 4, problem.recipe.name == "block_128x128_1x128")
    )
    return shape, Grid(min(device.sm_count, most_tiles(problem, shape.m, shape.n)))

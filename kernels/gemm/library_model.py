"""A model of cuBLASLt's run time on Hopper, for `auto` to compare with those of tilemark's own kernels."""

import math
from dataclasses import dataclass

from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.gemm.recipes import ceil_div


@dataclass(frozen=True)
class Costs:
    """Microseconds for a launch, for a step of 128 along K of a 128x128 tile, and for finishing such a tile.

    Below `flexible_waves` of those, the library's first choice is a tile that fills the GPU. However small that is, a
    step takes `least_step`.
    """

    launch: float
    step: float
    tile: float
    flexible_waves: float = 0
    least_step: float = 0


_BLOCKS = Costs(2.6, 0.375, 0.9)
COSTS = {
    "tensorwise": Costs(2.86, 0.357, 1.2, flexible_waves=math.inf, least_step=0.09),
    "rowwise": Costs(2.6, 0.365, 1.0),
    "block_1x128_128x128": _BLOCKS,
    "block_128x128_1x128": _BLOCKS,
    "block_1x128_1x128": Costs(2.85, 0.487, 1.25, flexible_waves=0.5, least_step=0.104),
}


def estimate_us(problem: AnyProblem, sm_count: int) -> float:
    costs = COSTS[problem.recipe.name]
    waves = ceil_div(problem.m, 128) * ceil_div(problem.n, 128) / sm_count
    if waves < costs.flexible_waves:
        waves *= max(problem.m, 32) / (128 * ceil_div(problem.m, 128))
    else:
        waves = math.ceil(waves)
    steps = ceil_div(problem.k, 128)
    return costs.launch + overlapped(
        waves * (steps * costs.step + costs.tile), steps * costs.least_step, memory_us(problem, sm_count)
    )

"""A model of cuBLASLt's run time on Hopper, for `auto` to compare with those of tilemark's own kernels."""

import math
from dataclasses import dataclass

from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.gemm.recipes import ceil_div


@dataclass(frozen=True)
class Costs:
    """Microseconds for a launch, for a step of 128 along K of a 128x128 tile, and for finishing such a tile.

    A mode that is `flexible` has other tiles too, with which it fills the GPU whatever the sizes. However
    small they are, a step takes `least_step`.
    """

    launch: float
    step: float
    tile: float
    flexible: bool
    least_step: float = 0


_BLOCKS = Costs(2.6, 0.375, 0.9, flexible=False)
COSTS = {
    "tensorwise": Costs(3.0, 0.355, 0.6, flexible=True, least_step=0.085),
    "rowwise": Costs(2.6, 0.365, 1.0, flexible=False),
    "block_1x128_128x128": _BLOCKS,
    "block_128x128_1x128": _BLOCKS,
    "block_1x128_1x128": Costs(3.4, 0.54, 1.0, flexible=True, least_step=0.14),
}


def estimate_us(problem: AnyProblem, sm_count: int) -> float:
    costs = COSTS[problem.recipe.name]
    waves = ceil_div(problem.m, 128) * ceil_div(problem.n, 128) / sm_count
    if costs.flexible:
        waves *= max(problem.m, 32) / (128 * ceil_div(problem.m, 128))
    else:
        waves = math.ceil(waves)
    steps = ceil_div(problem.k, 128)
    return costs.launch + overlapped(
        waves * (steps * costs.step + costs.tile), steps * costs.least_step, memory_us(problem)
    )

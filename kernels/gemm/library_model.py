"""Which of cuBLASLt's kernels `auto` takes, and a model of its run time on Hopper to compare with tilemark's own.

Only two recipes are modelled. For the others cuBLASLt has one tile, and tilemark's kernel is as fast or faster.
"""

import math
from dataclasses import dataclass

from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.baselines.cublaslt_calls import Kernel
from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.problem import Problem
from tilemark.kernels.gemm.recipes import ScalingType, ceil_div
from tilemark.kernels.runtime.device import Device

_FEWEST_ROWS = 65
# Up to here the model ranks the library's tiles better than the library does.
_MOST_RANKED_WAVES = 3


@dataclass(frozen=True)
class Costs:
    """Microseconds: a launch, finishing a 128x128 tile, and its step of 128 along K as limited by sums and by loads.

    The estimates are good to a few percent, and tilemark's is multiplied by `margin` before the two are compared.
    """

    launch: float
    tile: float
    multiply: float
    load: float
    margin: float


COSTS = {
    "tensorwise": Costs(2.84, 1.08, 0.337, 0.262, margin=0.985),
    "block_1x128_1x128": Costs(2.53, 1.69, 0.444, 0.376, margin=1.0),
}


def _estimate_us(problem: Problem, sm_count: int, waves: float, m: int, n: int) -> float:
    costs, area = COSTS[problem.recipe.name], m * n / 128**2
    step = overlapped(area * costs.multiply, (m + n) / 256 * costs.load)
    work = waves * (ceil_div(problem.k, 128) * step + area * costs.tile)
    return costs.launch + overlapped(work, memory_us(problem, sm_count))


def _waves(problem: Problem, sm_count: int, kernel: Kernel) -> float:
    """Without end for a kernel that is beyond the model."""
    if problem.recipe.name not in COSTS or kernel.splits > 1 or not kernel.m:
        return math.inf
    return ceil_div(ceil_div(problem.m, kernel.m) * ceil_div(problem.n, kernel.n), sm_count)


def _kernel_us(problem: Problem, sm_count: int, kernel: Kernel) -> float:
    waves = _waves(problem, sm_count, kernel)
    return _estimate_us(problem, sm_count, waves, kernel.m, kernel.n) if math.isfinite(waves) else math.inf


def preferred(problem: Problem, sm_count: int, shares_card: bool = False) -> Kernel:
    """The library's first suggestion, after passing over those that it overrates."""
    kernels = cublaslt.kernels(problem)
    scales_by_column = problem.recipe.b.type is problem.recipe.a.type is ScalingType.BlockWise1x128
    ranked = not (shares_card or problem.fast_accum) and _waves(problem, sm_count, kernels[0]) <= _MOST_RANKED_WAVES

    def drawbacks(kernel: Kernel) -> tuple[bool, int, bool, float]:
        # Ranks that share a card, and start together, get on best in large clusters.
        crowding = -kernel.cluster if shares_card else 0
        time_us = _kernel_us(problem, sm_count, kernel) if ranked else 0
        return kernel.splits > 1, crowding, scales_by_column and kernel.n > kernel.m, time_us

    return min(kernels, key=drawbacks)


def is_faster(problem: Problem, device: Device, own_us: float) -> bool:
    """Asking cuBLASLt loads it, so that is done only if tiles that fill every SM would be fast enough."""
    if (costs := COSTS.get(problem.recipe.name)) is None or problem.m < _FEWEST_ROWS:
        return False
    sms, limit_us = device.sm_count, own_us * costs.margin
    least_us = _estimate_us(problem, sms, problem.m * problem.n / 128**2 / sms, 128, 128)
    if least_us > limit_us or cublaslt.unmet(problem, device):
        return False
    return _kernel_us(problem, sms, preferred(problem, sms)) < limit_us

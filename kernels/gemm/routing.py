"""How `auto` picks a variant, or cuBLASLt. Nothing is timed: the choice follows from the problem and the device."""

from tilemark.kernels.gemm import library_model, predecode, streaming_model
from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.hopper import model
from tilemark.kernels.gemm.hopper import variant as persistent
from tilemark.kernels.gemm.problem import AnyProblem, Problem, typical_sizes
from tilemark.kernels.runtime.device import Device

# Past these rows the streaming kernel decodes B too many times over, and one pass over B starts to pay.
_MOST_STREAMED_ROWS = 64
_FEWEST_PREDECODED_ROWS = 129
# The estimates are good to a few percent, so tilemark's kernel has to be expected to win by this much.
_MARGIN = 1.02


def _by_estimate(problem: AnyProblem, device: Device) -> str:
    estimates = {"persistent": model.choose(problem, device.sm_count)[0]}
    if typical_sizes(problem)[0] <= (_MOST_STREAMED_ROWS if problem.recipe.a.swizzled else 16):
        estimates["streaming"] = streaming_model.choose(problem, device.sm_count)[0]
    if problem.recipe.a.swizzled:
        product_us = model.choose(predecode.decoded_product(problem, device), device.sm_count)[0]
        estimates["predecoded"] = predecode.passes_us(problem, device) + product_us
    elif isinstance(problem, Problem):
        library_us = library_model.estimate_us(problem, device.sm_count) / _MARGIN
        # Asking cuBLASLt loads it, so that comes last. With fast accumulation its kernels are beyond the model.
        is_faster = library_us < min(estimates.values()) or (problem.fast_accum and problem.m >= 256)
        if is_faster and cublaslt.unmet(problem, device) is None:
            return "cublaslt"
    return min(estimates, key=estimates.__getitem__)


def choose_route(problem: AnyProblem, device: Device) -> str:
    """A variant's name, or "cublaslt"."""
    if persistent.unmet(problem, device) is None:
        return _by_estimate(problem, device)
    m = typical_sizes(problem)[0]
    few_rows = m <= 16 and device.capability > 0
    # Blackwell's tensor cores take the scales themselves.
    if (device.capability >= 100 or not few_rows) and cublaslt.unmet(problem, device) is None:
        return "cublaslt"
    if few_rows:
        return "streaming"
    return "predecoded" if m >= _FEWEST_PREDECODED_ROWS and predecode.unmet(problem, device) is None else "tiled"

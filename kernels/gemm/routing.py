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


def _library_wins(problem: Problem, device: Device, own_us: float) -> bool:
    if problem.fast_accum and problem.m >= 256:
        # Such kernels are beyond the model.
        return cublaslt.unmet(problem, device) is None
    return library_model.is_faster(problem, device, own_us)


def _by_estimate(problem: AnyProblem, device: Device) -> str:
    estimates = {"persistent": model.choose(persistent.as_run(problem), device.sm_count)[0]}
    if typical_sizes(problem)[0] <= (_MOST_STREAMED_ROWS if problem.recipe.a.swizzled else 16):
        estimates["streaming"] = streaming_model.choose(problem, device.sm_count)[0]
    if problem.recipe.a.swizzled:
        product_us = model.choose(predecode.decoded_product(problem, device), device.sm_count)[0]
        estimates["predecoded"] = predecode.passes_us(problem, device) + product_us
    elif isinstance(problem, Problem) and _library_wins(problem, device, min(estimates.values())):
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

"""What this GPU can do at best, measured once a run: its copy rate, its tensor cores' peak and its quantisers' rate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilemark.kernels.gemm import reference
from tilemark.kernels.gemm.baselines import bf16, cublaslt
from tilemark.kernels.gemm.quantize import prepare_quantize
from tilemark.kernels.gemm.recipes import BF16, RECIPES, Recipe
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.copying import bind_copy
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.cases import Case, stored_bytes
from tilemark.suite.benchmarks.gemm.data import draw
from tilemark.suite.benchmarks.gemm.operands import Operands
from tilemark.suite.benchmarks.gemm.trials import trial_us

# 512 MiB of bf16: many times any L2.
_ROWS, _K = 32768, 8192
_CHECKED_ROWS = 128
_PEAK_SHAPE = (8192, 8192, 8192)
# Freed before a case allocates anything.
BYTES_NEEDED = 2 * 2**30

_measured: dict[tuple[Any, ...], float | None] = {}


def _once(measure: Callable[..., float | None], *arguments: Any) -> float | None:
    if (key := (measure, *arguments)) not in _measured:
        _measured[key] = measure(*arguments)
    return _measured[key]


def _random_matrix(device: Device) -> Any:
    source = device.xp.empty((_ROWS, _K), BF16)
    draw(device, source, "gaussian", 0)
    return source


def _copy_gbps(device: Device) -> float:
    """Bytes read plus bytes written."""
    source, target = _random_matrix(device), device.xp.empty((_ROWS, _K), BF16)
    copy = bind_copy(device, pointer(source, np.int32), pointer(target, np.int32), source.nbytes // 4)
    return 2 * int(source.nbytes) / trial_us(device, [[copy] * 4])[0] / 1e3


def _peak_tflops(device: Device, recipe: str) -> float | None:
    """cuBLASLt's best on a large product of random values: in the recipe's own type if it can, else in bf16."""
    case = Case(RECIPES[recipe], *_PEAK_SHAPE)
    operands = Operands(case, device)
    problem = replace(operands.activations(case.m).problems[0], fast_accum=recipe == "tensorwise")
    for baseline in (cublaslt, bf16):
        if baseline.unmet(problem, device) is None:
            return case.rates(min(trial_us(device, list(baseline.settings([problem], device)))))["tflops"]
    return None


def _quantize_gbps(device: Device, recipe: Recipe, rounding: str) -> float:
    """For activations. Each byte counts once, though a scale for the whole tensor makes two passes over the source."""
    source = _random_matrix(device)
    # The last rows hold the largest value, so the reference can quantise them alone.
    tail = np.random.default_rng(0).normal(scale=4, size=(_CHECKED_ROWS, _K)).astype(BF16)
    source[-_CHECKED_ROWS:].set(tail)
    result, quantize = prepare_quantize(source, recipe, rounding=rounding)
    (time_us,) = trial_us(device, [[quantize] * 4])
    expected = reference.quantize(tail, recipe, rounding=rounding).data
    if device.to_host(result.data[-_CHECKED_ROWS:].view(np.uint8)).tobytes() != expected.tobytes():
        raise ArithmeticError(f"the {recipe.name} quantiser disagrees with its reference")
    return (int(source.nbytes) + stored_bytes(recipe, recipe.a, _ROWS, _K)) / time_us / 1e3


def ceilings(case: Case, device: Device) -> dict[str, float]:
    """The row fields that describe the GPU. The interpreter has none."""
    if not device.capability:
        return {}
    native_fp4 = case.recipe.packed and device.capability >= 100
    figures = {
        "copy_gbps": _once(_copy_gbps, device),
        "peak_tflops": _once(_peak_tflops, device, "nvfp4_single_scale" if native_fp4 else "tensorwise"),
        "quantize_gbps": _once(_quantize_gbps, device, case.recipe, case.rounding),
    }
    return {name: value for name, value in figures.items() if value is not None}

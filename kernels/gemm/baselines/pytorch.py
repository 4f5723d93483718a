"""PyTorch's `scaled_mm` and `scaled_grouped_mm`, on the problem's own memory. torch is imported on first use."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from tilemark.kernels.gemm.baselines.cublaslt import unmet_rows
from tilemark.kernels.gemm.baselines.cublaslt_calls import WORKSPACE_BYTES
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Operand, Problem
from tilemark.kernels.gemm.recipes import E2M1_PAIR
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.device import Device

# The compute capabilities on which PyTorch runs each recipe.
_HOPPER, _DATA_CENTRE_BLACKWELL, _FROM_ADA, _FROM_BLACKWELL = (
    range(90, 91),
    range(100, 110),
    range(89, 999),
    range(100, 999),
)
_DENSE = {
    "tensorwise": _FROM_ADA,
    "rowwise": _FROM_ADA,
    "block_1x128_128x128": _HOPPER,
    "block_128x128_1x128": _HOPPER,
    "block_1x128_1x128": _HOPPER,
    "mxfp8": _FROM_BLACKWELL,
    "nvfp4": _FROM_BLACKWELL,
    "nvfp4_single_scale": _FROM_BLACKWELL,
    "mxfp4": _DATA_CENTRE_BLACKWELL,
}
_GROUPED = {"rowwise": _HOPPER} | dict.fromkeys(("mxfp8", "nvfp4", "mxfp4"), _DATA_CENTRE_BLACKWELL)


@cache
def _torch() -> Any:
    # In KiB. PyTorch's default leaves cuBLASLt too little room for its split-K kernels.
    os.environ.setdefault("CUBLASLT_WORKSPACE_SIZE", str(WORKSPACE_BYTES // 1024))
    return import_module("torch")


def unmet(problem: AnyProblem, device: Device) -> str | None:
    name, dense = problem.recipe.name, isinstance(problem, Problem)
    if not device.capability:
        return "torch's scaled products need a GPU"
    if device.capability not in (_DENSE if dense else _GROUPED).get(name, ()):
        return f"torch does not run {'' if dense else 'grouped '}{name} on sm_{device.capability}"
    if not find_spec("torch"):
        return "torch is not installed"
    torch = _torch()
    if not torch.cuda.is_available() or not hasattr(torch.nn.functional, "scaled_grouped_mm"):
        return f"needs a CUDA build of torch 2.10 or later, not {torch.__version__}"
    if problem.recipe.a.block_k == 128 and tuple(map(int, torch.version.cuda.split("."))) < (12, 9):
        return f"{name} needs a torch built for CUDA 12.9 or later"
    if 0 in (problem.m, problem.n, problem.k):
        return "an empty product has nothing to compare"
    if isinstance(problem, Problem) and problem.bias and name == "mxfp4":
        return "torch drops the bias of an mxfp4 product"
    return unmet_rows(problem)


def _tensor(array: Array) -> Any:
    """View an array's memory as a tensor. The exchange protocols lack the narrow types, so it travels as bytes."""
    torch = _torch()
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True))
    memory = {"shape": (span * array.dtype.itemsize,), "typestr": "|u1", "data": (array.address, False), "version": 2}
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=memory), device=torch.device("cuda", array.gpu))
    dtype = getattr(torch, "float4_e2m1fn_x2" if array.dtype == E2M1_PAIR else array.dtype.name)
    return raw.view(dtype).as_strided(array.shape, array.strides)


def _side(problem: AnyProblem, operand: Operand, side: str) -> tuple[list[Any], list[int], list[int]]:
    scales = [_tensor(scale) for scale in (operand.scale, operand.global_scale) if scale]
    return scales, list(map(int, problem.recipe.scaling_types(side))), list(map(int, problem.recipe.swizzles))


def prepare(problem: AnyProblem, device: Device) -> Prepared:
    """Calls the operators under `torch.nn.functional`'s two functions, because only they can write in place."""
    torch, out = _torch(), _tensor(problem.out)
    operands = _tensor(problem.a.data), _tensor(problem.b.data)
    arguments = (*operands, *_side(problem, problem.a, "a"), *_side(problem, problem.b, "b"))
    options = (out.dtype, (), problem.fast_accum)

    def on(stream: int | None) -> Any:
        handle = device.xp.cuda.get_current_stream().ptr if stream is None else stream
        if handle == torch._C._cuda_getCurrentRawStream(problem.out.gpu):
            return nullcontext()
        external = torch.cuda.ExternalStream(handle, out.device) if handle else torch.cuda.default_stream(out.device)
        return torch.cuda.stream(external)

    if not isinstance(problem, GroupedProblem):
        bias = _tensor(problem.bias) if problem.bias else None

        def dense(stream: int | None) -> None:
            with on(stream):
                torch._scaled_mm_v2(*arguments, bias, *options, out=out)

        return Prepared("torch", (dense,))

    offs = _tensor(problem.offs) if problem.offs else None
    # The grouped operator allocates its result. It is released at once, as a caller's would be, so every call on a
    # stream gets the same block from torch's cache; this is where the last one was.
    results: list[Array] = []

    def grouped(stream: int | None) -> None:
        with on(stream):
            result = torch._scaled_grouped_mm_v2(*arguments, offs, None, *options)
        results[:] = [problem.out._replace(address=result.data_ptr(), strides=result.stride())]

    def copy(to_out: bool) -> None:
        with on(None):
            for result in map(_tensor, results):
                (out if to_out else result).copy_(result if to_out else out)

    # Copying `out` in first makes an element that torch does not write keep the value that it had.
    return Prepared("torch", (grouped,), before=(lambda: copy(to_out=False),), after=(lambda: copy(to_out=True),))


def settings(problems: Sequence[AnyProblem], device: Device) -> Iterator[list[Prepared]]:
    """torch chooses its own kernel, so there is one."""
    yield [prepare(problem, device) for problem in problems]

"""What a kernel is given, and what binding it returns."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.jit import mangle_type

NUMPY_TYPES: dict[Any, np.dtype[Any]] = {
    triton_dtype: np.dtype(numpy_dtype)
    for triton_dtype, numpy_dtype in [
        (tl.float64, np.float64),
        (tl.float32, np.float32),
        (tl.float16, np.float16),
        (tl.bfloat16, ml_dtypes.bfloat16),
        (tl.float8e4nv, ml_dtypes.float8_e4m3fn),
        (tl.float8e5, ml_dtypes.float8_e5m2),
        (tl.int8, np.int8),
        (tl.int16, np.int16),
        (tl.int32, np.int32),
        (tl.int64, np.int64),
        (tl.uint8, np.uint8),
        (tl.uint16, np.uint16),
        (tl.uint32, np.uint32),
        (tl.uint64, np.uint64),
    ]
}
_TRITON_TYPES = {numpy_dtype: triton_dtype for triton_dtype, numpy_dtype in NUMPY_TYPES.items()}


def triton_type(dtype: Any) -> Any:
    """Return Triton's name for a NumPy type."""
    return _TRITON_TYPES[np.dtype(dtype)]


@dataclass(frozen=True, slots=True)
class Pointer:
    """A typed address, as a kernel argument or the base of a tensor descriptor. It keeps no memory alive."""

    address: int
    dtype: Any

    def data_ptr(self) -> int:
        return self.address

    def __add__(self, elements: int) -> "Pointer":
        return Pointer(self.address + elements * self.dtype.primitive_bitwidth // 8, self.dtype)


class Launch(Protocol):
    """A kernel with its grid and arguments."""

    def __call__(self, stream: int | None = None, /) -> None:
        """Enqueue the kernel on a CUDA stream handle, by default CuPy's current stream."""

    def with_arguments(self, **arguments: Any) -> "Launch":
        """Swap run-time arguments for others of the same type and alignment, without looking the kernel up again."""


@cache
def keep_torch_out() -> None:
    """The first argument that Triton looks at makes it import torch, which takes seconds and spares it one look-up."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            mangle_type(0)
        finally:
            del sys.modules["torch"]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function inside nested tuples, keeping named tuples named."""
    if not isinstance(value, tuple):
        return function(value)
    items = [map_leaves(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)

"""Load and launch compiled kernels. Triton's process-wide driver, which belongs to torch's users, is left alone."""

import ctypes
import struct
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.bridge.compiler import Binary
from tilemark.kernels.runtime.bridge.parameters import Parameter, parameters, utilities
from tilemark.kernels.runtime.driver import driver

# From cuda.h: a `CUlaunchConfig` before and after its stream, and a `CUlaunchAttribute`.
_GEOMETRY, _ATTRIBUTES, _ATTRIBUTE = struct.Struct("7I4x"), struct.Struct("PI4x"), struct.Struct("I4x3I52x")
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 2, 4, 6
_INVALID_CONTEXT = 201
_NO_SCRATCH = bytes(16)


class Context(Hashable, Protocol):
    """The GPU on which a kernel is loaded."""

    index: int

    def current_stream(self) -> int:
        """Return the handle to launch on by default."""

    def attach_thread(self) -> None:
        """Give a thread that has not used CUDA yet this GPU's context."""


def _address(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


@dataclass(frozen=True)
class _Loaded:
    """A binary on one GPU. `offsets` are those of its parameters in their packed bytes."""

    name: str
    context: Context
    function: ctypes.c_void_p
    parameters: dict[str, Parameter]
    offsets: Any


@cache
def _load(binary: Binary, context: Context) -> _Loaded:
    if binary.compiled.metadata.global_scratch_size:
        raise CudaError(f"{binary.name} needs scratch memory: make its tensor descriptors on the host")
    _, function, *_ = utilities().load_binary(binary.name, binary.cubin, binary.shared_bytes, context.index)
    taken = parameters(binary)
    sizes = [struct.calcsize(code) for parameter in taken.values() for code in parameter.codes]
    return _Loaded(binary.name, context, ctypes.c_void_p(function), taken, np.cumsum([0, *sizes, 8], dtype=np.uint64))


@cache
def _attributes(overlapping: bool, cooperative: bool, cluster: int) -> tuple[bytes, bytes]:
    """The end of a launch's configuration, and the attributes that it points to, which this cache keeps alive."""
    attributes = [_ATTRIBUTE.pack(_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0)] * overlapping
    attributes += [_ATTRIBUTE.pack(_COOPERATIVE, 1, 0, 0)] * cooperative
    attributes += [_ATTRIBUTE.pack(_CLUSTER_DIMENSION, cluster, 1, 1)] * (cluster > 1)
    joined = b"".join(attributes)
    return _ATTRIBUTES.pack(_address(joined), len(attributes)), joined


class GpuLaunch:
    """A `Launch` whose arguments are packed once, so that a call costs little more than the driver's own."""

    __slots__ = ("_attributes", "_geometry", "_launch", "_loaded", "_packed", "_pointers", "_values")

    def __init__(self, loaded: _Loaded, geometry: bytes, attributes: bytes, packed: dict[str, bytes]) -> None:
        self._loaded, self._geometry, self._attributes, self._packed = loaded, geometry, attributes, packed
        self._values = b"".join((*packed.values(), _NO_SCRATCH))
        self._pointers = (loaded.offsets + _address(self._values)).tobytes()
        self._launch = driver().cuLaunchKernelEx

    def __call__(self, stream: int | None = None, /) -> None:
        loaded = self._loaded
        handle = loaded.context.current_stream() if stream is None else stream
        configuration = self._geometry + handle.to_bytes(8, sys.byteorder) + self._attributes
        status = self._launch(configuration, loaded.function, self._pointers, None)
        if status == _INVALID_CONTEXT:
            loaded.context.attach_thread()
            status = self._launch(configuration, loaded.function, self._pointers, None)
        if status:
            text = ctypes.c_char_p()
            driver().cuGetErrorString(status, ctypes.byref(text))
            raise CudaError(f"launching {loaded.name}: {(text.value or b'').decode()} (CUDA error {status})")

    def with_arguments(self, **arguments: Any) -> "GpuLaunch":
        packed = {name: self._loaded.parameters[name].pack(value) for name, value in arguments.items()}
        return GpuLaunch(self._loaded, self._geometry, self._attributes, self._packed | packed)


class _EmptyGrid:
    """CUDA refuses a grid with no block."""

    def __call__(self, stream: int | None = None, /) -> None:
        pass

    def with_arguments(self, **arguments: Any) -> "_EmptyGrid":
        return self


def load(
    binary: Binary, context: Context, grid: tuple[int, ...], clustered: int, arguments: dict[str, Any]
) -> GpuLaunch | _EmptyGrid:
    """Load a binary on the current GPU and give it a grid and arguments."""
    if 0 in grid:
        return _EmptyGrid()
    loaded, metadata = _load(binary, context), binary.compiled.metadata
    x, y, z = (*grid, 1, 1)[:3]
    geometry = _GEOMETRY.pack(x * metadata.num_ctas, y, z, 32 * metadata.num_warps, 1, 1, binary.shared_bytes)
    packed = {name: parameter.pack(arguments[name]) for name, parameter in loaded.parameters.items()}
    attributes, _ = _attributes(metadata.launch_pdl, metadata.launch_cooperative_grid, clustered * metadata.num_ctas)
    return GpuLaunch(loaded, geometry, attributes, packed)

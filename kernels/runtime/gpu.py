"""The GPU back end. Importing this module imports CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.bridge.compiler import compile_kernel
from tilemark.kernels.runtime.bridge.launcher import load


@contextmanager
def cuda_errors(doing: str) -> Iterator[None]:
    """Report CuPy's CUDA failures as the library's own."""
    try:
        yield
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        raise CudaError(f"{doing}: {error}") from error


class Gpu:
    """One CUDA device. Under MPS, `sm_count` is this process's share of the card."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.xp: Any = cupy
        self._device = cupy.cuda.Device(index)
        with cuda_errors(f"opening GPU {index}"), self._device:
            # The share that MPS grants shows only once a context exists.
            cupy.cuda.runtime.free(0)
            properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self.sm_count: int = properties["multiProcessorCount"]
        self.l2_bytes: int = properties["l2CacheSize"]

    def bind(self, kernel: Any, grid: tuple[int, ...], /, *args: Any, clustered: int = 1, **kwargs: Any) -> Launch:
        binary, arguments = compile_kernel(kernel, self.capability, args, kwargs)
        with self._device:
            return load(binary, self, grid, clustered, arguments)

    def current_stream(self) -> int:
        return cupy.cuda.get_current_stream().ptr  # type: ignore[no-any-return]

    def attach_thread(self) -> None:
        self._device.use()
        cupy.cuda.runtime.free(0)

    def to_host(self, array: Any) -> Any:
        with cuda_errors("copying to the host"):
            return array.get()

    def synchronize(self) -> None:
        with cuda_errors("waiting for the GPU"):
            self._device.synchronize()

    def free_bytes(self) -> int:
        cupy.get_default_memory_pool().free_all_blocks()
        return int(self._device.mem_info[0])


@cache
def open_gpu(index: int) -> Gpu:
    """Return the one `Gpu` of a CUDA device index."""
    return Gpu(index)

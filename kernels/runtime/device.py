"""Where a kernel runs: the interface of a back end, the CPU back end, and one that only compiles."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.bridge.compiler import Binary, compile_kernel
from tilemark.kernels.runtime.bridge.interpreter import interpret


class Device(Protocol):
    """One rank's processor. `capability` is 90 for sm_90 and 0 for the interpreter; `xp` is CuPy or NumPy."""

    name: str
    capability: int
    sm_count: int
    l2_bytes: int
    xp: Any

    def bind(self, kernel: Any, grid: tuple[int, ...], /, *args: Any, clustered: int = 1, **kwargs: Any) -> Launch:
        """Compile a kernel for these arguments and options, without running it.

        Each run of `clustered` blocks starts at once, on neighbouring SMs. That needs sm_90 and changes no result.
        """

    def to_host(self, array: Any) -> Any:
        """Return an array of `xp` as a NumPy array, once the current stream has written it."""

    def synchronize(self) -> None:
        """Wait for all enqueued work."""

    def free_bytes(self) -> int:
        """Return the memory that is free now."""


@dataclass(eq=False)
class Cpu:
    """Triton's interpreter on NumPy arrays. It claims a few SMs, so that kernels split their work as on a GPU."""

    name: str = "CPU (Triton interpreter)"
    capability: int = 0
    sm_count: int = 2
    l2_bytes: int = 0
    xp: Any = np

    def bind(self, kernel: Any, grid: tuple[int, ...], /, *args: Any, clustered: int = 1, **kwargs: Any) -> Launch:
        return interpret(kernel, grid, args, kwargs)

    def to_host(self, array: Any) -> Any:
        return array

    def synchronize(self) -> None:
        """Interpreted launches have finished when they return."""

    def free_bytes(self) -> int:
        with Path("/proc/meminfo").open() as lines:
            return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable:"))


@dataclass(frozen=True)
class _NotLaunchable:
    name: str

    def __call__(self, stream: int | None = None, /) -> None:
        raise CudaError(f"{self.name} was compiled for inspection and cannot be launched")

    def with_arguments(self, **arguments: Any) -> "_NotLaunchable":
        return self


@dataclass(eq=False)
class CompileOnly(Cpu):
    """Stands for a GPU that is not here. It takes NumPy arrays, and keeps what it compiles in `binaries`."""

    name: str = "no device"
    capability: int = 90
    sm_count: int = 132
    l2_bytes: int = 50 * 2**20
    binaries: list[Binary] = field(default_factory=list)

    def bind(self, kernel: Any, grid: tuple[int, ...], /, *args: Any, clustered: int = 1, **kwargs: Any) -> Launch:
        binary, _ = compile_kernel(kernel, self.capability, args, kwargs)
        self.binaries.append(binary)
        return _NotLaunchable(binary.name)


CPU = Cpu()

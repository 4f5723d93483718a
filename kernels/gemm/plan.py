"""What setting a variant up returns, and the scratch memory that plans share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.runtime.arrays import Array, describe, row_major_strides
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.driver import outside_any_capture

Launcher = Callable[[int | None], None]


@dataclass(frozen=True)
class Step:
    """One launch. `relocate` makes the same launch for a problem that differs only in its addresses."""

    launch: Launcher
    relocate: Callable[[Any], Launcher]


@dataclass(frozen=True)
class Plan:
    """A problem ready to run. Calling it enqueues all of its work and allocates nothing, so a graph can capture it.

    `route` names the variant or library that does the work.
    """

    route: str
    steps: tuple[Step, ...]

    def __call__(self, stream: int | None = None, /) -> None:
        for step in self.steps:
            step.launch(stream)

    def relocated(self, problem: AnyProblem) -> "Plan":
        """The plan of a problem with the same shapes, strides, types and alignment, at other addresses."""
        return Plan(self.route, tuple([Step(step.relocate(problem), step.relocate) for step in self.steps]))


def kernel_step(
    device: Device,
    kernel: Any,
    blocks: int,
    problem: Any,
    addresses: Callable[[Any], dict[str, Any]],
    **fixed: Any,
) -> Step:
    """Bind a kernel. `addresses` gives the arguments that point into a problem; `fixed` are the others and options."""
    launch = device.bind(kernel, (blocks,), **addresses(problem), **fixed)
    return Step(launch, lambda moved: launch.with_arguments(**addresses(moved)))


@dataclass(eq=False)
class Workspace:
    """Scratch memory for plans that run one after another.

    Nothing is freed while the workspace lives, because a captured graph may point into any buffer. A buffer that is
    outgrown is replaced by one at least twice its size, which bounds the total.
    """

    device: Device
    buffers: dict[str, list[Any]] = field(default_factory=dict)

    def array(self, name: str, shape: tuple[int, ...], dtype: Any, zeroed: bool = False) -> Array:
        """A dense array. Every plan that asks for `name` gets the same memory; `zeroed` memory starts as zero."""
        size_bytes = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
        held = self.buffers.setdefault(name, [])
        if not held or held[-1].size < size_bytes:
            size_bytes = max(size_bytes, 2 * held[-1].size if held else 2**16)
            held.append(self._allocate(size_bytes, zeroed))
        buffer = describe(held[-1])
        return Array(buffer.address, shape, row_major_strides(shape), np.dtype(dtype), buffer.gpu)

    def partial_sums(self, slot_values: int, counters: int) -> PartialSums:
        return PartialSums(
            self.array("slots", (slot_values,), np.float32).pointer(),
            self.array("counters", (counters,), np.int32, zeroed=True).pointer(),
        )

    def _allocate(self, size_bytes: int, zeroed: bool) -> Any:
        xp = self.device.xp
        allocate = xp.zeros if zeroed else xp.empty
        if xp is np:
            return allocate(size_bytes, np.uint8)
        # A stream of its own gets memory that no pending work still uses, and clears it ahead of any stream's use.
        with outside_any_capture(), xp.cuda.Stream(non_blocking=True) as stream:
            buffer = allocate(size_bytes, np.uint8)
            stream.synchronize()
        return buffer

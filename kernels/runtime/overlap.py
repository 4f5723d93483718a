"""Programmatic dependent launch: a kernel is placed on SMs while the one before it in the stream still runs."""

import triton
import triton.language as tl

from tilemark.kernels.runtime.bridge import capability
from tilemark.kernels.runtime.device import Device


@triton.jit
def await_earlier_kernels(ready: tl.tensor = 0) -> None:
    """Comes before any access to memory, which keeps the stream's order.

    `ready` is any int32 that is never negative. Testing it keeps the assembler from moving the wait ahead of the
    arithmetic that makes it, which then overlaps the previous kernel.
    """
    if capability() >= 90 and ready >= 0:
        tl.extra.cuda.gdc_wait()


@triton.jit
def admit_next_kernel() -> None:
    """Comes after `await_earlier_kernels`, so that two kernels of a stream are resident at most.

    A GPU holds a limited number of kernels. If ranks that share it queue up more, one that they wait for cannot start.
    """
    if capability() >= 90:
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def follow_previous_kernel(ready: tl.tensor = 0) -> None:
    """Both of the above."""
    await_earlier_kernels(ready)
    admit_next_kernel()


def overlapping(device: Device) -> dict[str, bool]:
    """The launch option of a kernel that awaits earlier ones."""
    return {"launch_pdl": device.capability >= 90}

"""Programmatic dependent launch: a kernel starts while the one before it drains, and waits before it touches memory."""

import triton
import triton.language as tl

from tilemark.kernels.runtime.bridge import capability
from tilemark.kernels.runtime.device import Device


def overlapping(device: Device) -> dict[str, bool]:
    """The launch option of a kernel that calls `follow_previous_kernel`."""
    return {"launch_pdl": device.capability >= 90}


@triton.jit
def follow_previous_kernel(ready: tl.tensor = 0) -> None:
    """Wait for all earlier work on the stream, then let the next kernel set itself up.

    Every block must call this before its first read or write of global memory, even if it has nothing to do: the next
    kernel waits for this one only, and relies on it having waited for the rest. `ready` is any int32 that is never
    negative. Testing it keeps the assembler from moving the wait ahead of the arithmetic that makes it.
    """
    if capability() >= 90:
        tl.inline_asm_elementwise(
            "{ .reg .pred p; setp.ge.s32 p, $1, 0;"
            " @p griddepcontrol.wait; @p griddepcontrol.launch_dependents; } // $0",
            "=r,r",
            [ready],
            tl.int32,
            False,
            1,
        )

"""Programmatic dependent launch: a kernel is placed on SMs while the one before it in the stream still runs."""

import triton
import triton.language as tl

from tilemark.kernels.runtime.bridge import capability


@triton.jit
def await_earlier_kernels() -> None:
    """Comes before any access to memory, which keeps the stream's order."""
    if capability() >= 90:
        tl.extra.cuda.gdc_wait()


@triton.jit
def admit_next_kernel() -> None:
    """Comes after `await_earlier_kernels`, so that two kernels of a stream are resident at most.

    A GPU holds a limited number of kernels. If ranks that share it queue up more, one that they wait for cannot start.
    """
    if capability() >= 90:
        tl.extra.cuda.gdc_launch_dependents()

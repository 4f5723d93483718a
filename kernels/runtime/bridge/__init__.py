"""All that touches Triton's internals: compiling, launching and interpreting kernels without torch."""

from tilemark.kernels.runtime.bridge import cache_keys as cache_keys
from tilemark.kernels.runtime.bridge.arguments import Launch, Pointer, triton_type
from tilemark.kernels.runtime.bridge.language import (
    capability,
    clock_ns,
    host_and_device,
    laid_like,
    row_ranges,
    specialize,
    thread_ids,
    threads,
)
from tilemark.kernels.runtime.bridge.parameters import ShortDescriptor

__all__ = [
    "Launch",
    "Pointer",
    "ShortDescriptor",
    "capability",
    "clock_ns",
    "host_and_device",
    "laid_like",
    "row_ranges",
    "specialize",
    "thread_ids",
    "threads",
    "triton_type",
]

"""All-gather: each rank writes its source to its own section of every target. The target must be symmetric."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import fenced_sweep, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut
from tilemark.kernels.allreduce.primitives.transfer import load, push
from tilemark.kernels.layout import Tile, make_shape
from tilemark.kernels.runtime.bridge import host_and_device


@host_and_device
def section(source: Tile, target: Tile, rank: tl.tensor) -> Tile:
    """The part of `target` that one rank fills, and so that rank's target in the call. Sections stack along axis 0."""
    first = target.start[0] + rank * source.shape[0]
    if len(target.start) == 1:
        start = make_shape(first)
    else:
        start = make_shape(first, target.start[1])
    return Tile(target.tensor, start, source.shape, target.boundary)


@triton.jit
def _spread(call: Call, span: Span, epoch: tl.tensor) -> None:
    piece = cut(call, span, 0)
    push(call, piece, load(call, piece))


@triton.jit
def start(call: Call) -> Any:
    return fenced_sweep(_spread, call, 1)


wait = wait_for

"""One-shot pull: every rank reads every source and reduces it all for itself. The source must be symmetric."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import barrier, fenced_sweep, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut
from tilemark.kernels.allreduce.primitives.reduction import finish
from tilemark.kernels.allreduce.primitives.transfer import pull, store


@triton.jit
def _reduce(call: Call, span: Span, epoch: tl.tensor) -> None:
    piece = cut(call, span, 0)
    result = finish(call, pull(call, piece))
    # In place, a peer may still be reading what this rank is about to overwrite.
    source, target = call.source.peers.local + call.source.offset, call.target.peers.local + call.target.offset
    if source.to(tl.int64) == target.to(tl.int64):
        barrier(call, epoch + 1 + span.turn)
    store(call, piece, result)


@triton.jit
def start(call: Call) -> Any:
    return fenced_sweep(_reduce, call, 1, 1)


wait = wait_for

"""One-shot push: every rank writes its source into every inbox, then reduces its own inbox. Any memory will do.

Successive epochs use the two halves of the inbox in turn, so one barrier a span is enough: a half is refilled only
after a later barrier, which every rank reached after reading it.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import next_epoch, signal, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, sweep
from tilemark.kernels.allreduce.primitives.reduction import finish
from tilemark.kernels.allreduce.primitives.transfer import load, put_to_others, reduce_slots, store
from tilemark.kernels.runtime.workspace import INBOX, INBOX_HALF


@triton.jit
def _inbox(epoch: tl.tensor) -> Any:
    return INBOX + (epoch & 1) * INBOX_HALF


@triton.jit
def _send(call: Call, span: Span, first_epoch: tl.tensor) -> None:
    piece, epoch = cut(call, span, 0), first_epoch + span.turn
    put_to_others(call, _inbox(epoch), piece, load(call, piece))
    signal(call, epoch)


@triton.jit
def _receive(call: Call, span: Span, first_epoch: tl.tensor) -> None:
    if span.turn > 0:
        _send(call, span, first_epoch)
    piece, epoch = cut(call, span, 0), first_epoch + span.turn
    own = load(call, piece)
    wait_for(call, epoch)
    store(call, piece, finish(call, reduce_slots(call, _inbox(epoch), piece, own)))


@triton.jit
def start(call: Call) -> Any:
    """Send this block's first span. It waits for no one."""
    epoch = next_epoch(call)
    sweep(_send, call, epoch, 1, call.blocks)
    return epoch


@triton.jit
def wait(call: Call, ticket: tl.tensor) -> None:
    sweep(_receive, call, ticket, 1)

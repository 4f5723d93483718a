"""Barrier-free one-shot: every rank posts its source to every mailbox and reduces its own. Any memory will do.

A block takes one span in a launch, because a mailbox is safe to reuse only across kernels.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import Call, Piece, Span, cut, sweep
from tilemark.kernels.allreduce.primitives.mailbox import current_half, receive, seal, send, switch_halves
from tilemark.kernels.allreduce.primitives.reduction import combine, finish
from tilemark.kernels.allreduce.primitives.transfer import load, store
from tilemark.kernels.allreduce.primitives.words import from_words
from tilemark.kernels.runtime.overlap import admit_next_kernel, await_earlier_kernels


@triton.jit
def reduce_mail(call: Call, half: tl.tensor, row: tl.tensor, piece: Piece, own: tl.tuple) -> Any:
    """Wait for every rank's words of one piece, and return the result."""
    received = receive(call, half, row, [piece.mask for _ in call.team.workspace.ranks], own)
    dtype: tl.constexpr = call.source.peers.local.dtype.element_ty
    return finish(call, combine(call, [from_words(words, piece.lanes, dtype) for words in received]))


@triton.jit
def exchange(call: Call, piece: Piece, row: tl.tensor) -> Any:
    """Reduce a piece through a row of the mailbox that this launch has not used. Return the half that it took."""
    values, half = load(call, piece), current_half(call)
    own = seal(call, values)
    for rank in tl.static_range(len(call.team.workspace.ranks)):
        send(call, rank, half, row, own, piece.mask)
    store(call, piece, reduce_mail(call, half, row, piece, own))
    return half


@triton.jit
def _only_span(call: Call, span: Span, _: tl.tensor) -> None:
    piece = cut(call, span, 0)
    await_earlier_kernels()
    admit_next_kernel()
    switch_halves(call, exchange(call, piece, 0))


@triton.jit
def run(call: Call) -> None:
    sweep(_only_span, call, 0, 1)

"""Barrier-free two-shot: each share is posted to the rank that reduces it, and the result is posted back to all.

It takes one more trip than `low_latency`, and moves 2/n as much. Any memory will do; a block takes one span a launch.
"""

import triton
import triton.language as tl

from tilemark.kernels.allreduce.algorithms.low_latency import reduce_mail
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, others_piece, sweep
from tilemark.kernels.allreduce.primitives.mailbox import current_half, receive, seal, send, switch_halves
from tilemark.kernels.allreduce.primitives.transfer import load, store
from tilemark.kernels.allreduce.primitives.words import from_words
from tilemark.kernels.runtime.overlap import admit_next_kernel, await_earlier_kernels


@triton.jit
def _exchange(call: Call, span: Span, _: tl.tensor) -> None:
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    mine = cut(call, span, call.team.rank)
    await_earlier_kernels()
    admit_next_kernel()
    own = load(call, mine)
    shares: tl.tuple = ()
    masks: tl.tuple = ()
    for rank in tl.static_range(ranks):
        shares = shares + (load(call, others_piece(call, span, rank)),)
        masks = masks + (cut(call, span, rank).mask,)
    half = current_half(call)
    for rank in tl.static_range(ranks):
        send(call, rank, half, 0, seal(call, shares[rank]), masks[rank])
    result = seal(call, reduce_mail(call, half, 0, mine, seal(call, own)))
    for rank in tl.static_range(ranks):
        send(call, rank, half, 1, result, mine.mask)
    results = receive(call, half, 1, masks, result)
    for rank in tl.static_range(ranks):
        store(call, cut(call, span, rank), from_words(results[rank], span.lanes, own.dtype))
    switch_halves(call, half)


@triton.jit
def run(call: Call) -> None:
    sweep(_exchange, call, 0, len(call.team.workspace.ranks))

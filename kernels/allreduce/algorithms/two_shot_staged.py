"""Two-shot for ordinary arrays: shares stream through the relay, which is small enough to stay in L2.

The first half of the relay carries shares to their owners, and the second carries results back. Between two barriers a
block sends the shares of one span, reduces those of the span before, and collects the results of the one before that.
Spans use a half's two quarters in turn, so a quarter is refilled only after a barrier that its readers reached after
reading.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import barrier, next_epoch
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, has_units, later_span, sweep
from tilemark.kernels.allreduce.primitives.reduction import finish
from tilemark.kernels.allreduce.primitives.transfer import get, load, put, reduce_slots, store, workspace_of
from tilemark.kernels.runtime.workspace import RELAY, RELAY_HALF


@triton.jit
def _other(call: Call, index: tl.constexpr) -> Any:
    """The other ranks, starting with the next, so that they do not all turn to the same one first."""
    return (call.team.rank + 1 + index) % len(call.team.workspace.ranks)


@triton.jit
def _quarter(span: Span) -> Any:
    return RELAY + (span.turn & 1) * (RELAY_HALF // 2)


@triton.jit
def _reduce(call: Call, span: Span, own: tl.tensor) -> None:
    mine = cut(call, span, call.team.rank)
    result = finish(call, reduce_slots(call, _quarter(span), mine, own))
    for index in tl.static_range(len(call.team.workspace.ranks) - 1):
        put(call, workspace_of(call, _other(call, index)), _quarter(span) + RELAY_HALF, call.team.rank, mine, result)
    store(call, mine, result)


@triton.jit
def _collect(call: Call, span: Span) -> None:
    others: tl.constexpr = len(call.team.workspace.ranks) - 1
    dtype: tl.constexpr = call.target.peers.local.dtype.element_ty
    results: tl.tuple = ()
    for index in tl.static_range(others):
        rank = _other(call, index)
        results += (
            get(call, call.team.workspace.local, _quarter(span) + RELAY_HALF, rank, cut(call, span, rank), dtype),
        )
    for index in tl.static_range(others):
        store(call, cut(call, span, _other(call, index)), results[index])


@triton.jit
def _advance(call: Call, span: Span, ahead: tl.tensor) -> None:
    """All that lies between two barriers. The loads from the source come first, as they take longest."""
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    sent, reduced = later_span(call, span, ahead, ranks), later_span(call, span, ahead - 1, ranks)
    collected, epoch = later_span(call, span, ahead - 2, ranks), next_epoch(call)
    own = load(call, cut(call, reduced, call.team.rank))
    shares: tl.tuple = ()
    for index in tl.static_range(ranks - 1):
        shares += (load(call, cut(call, sent, _other(call, index))),)
    if has_units(call, collected):
        _collect(call, collected)
    if has_units(call, reduced):
        _reduce(call, reduced, own)
    if ahead == 0:
        for index in tl.static_range(ranks - 1):
            rank = _other(call, index)
            put(call, workspace_of(call, rank), _quarter(sent), call.team.rank, cut(call, sent, rank), shares[index])
    barrier(call, epoch)


@triton.jit
def _exchange(call: Call, span: Span, ticket: tl.tensor) -> None:
    """A block's last span of a kind also drains the relay."""
    is_last = not has_units(call, later_span(call, span, 1, len(call.team.workspace.ranks)))
    for ahead in range(1 + is_last):
        _advance(call, span, ahead)
    if is_last:
        _collect(call, span)


start = next_epoch


@triton.jit
def wait(call: Call, ticket: tl.tensor) -> None:
    sweep(_exchange, call, ticket, len(call.team.workspace.ranks))

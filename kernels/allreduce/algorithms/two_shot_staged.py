"""Two-shot for ordinary arrays: shares stream through the relay, which is small enough to stay in L2.

The first half of the relay carries shares to their owners, and the second carries results back. Each half is refilled
only after a barrier that its readers reached after reading. Blocks drift apart, so the phases of different blocks
overlap.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import barrier, next_epoch
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, only_if, others_piece, sweep
from tilemark.kernels.allreduce.primitives.reduction import finish
from tilemark.kernels.allreduce.primitives.transfer import get, load, put, put_to_others, reduce_slots, store
from tilemark.kernels.runtime.workspace import RELAY, RELAY_HALF


@triton.jit
def reduce_scatter(call: Call, span: Span, epoch: tl.tensor, owners: tl.constexpr) -> Any:
    """Send each of the first `owners` ranks its piece. Return this rank's piece and its reduction in fp32."""
    team = call.team
    mine = only_if(cut(call, span, team.rank), team.rank < owners)
    own = load(call, mine)
    shares: tl.tuple = ()
    for rank in tl.static_range(owners):
        shares = shares + (load(call, others_piece(call, span, rank)),)
    for rank in tl.static_range(owners):
        put(call, team.workspace.ranks[rank], RELAY, team.rank, others_piece(call, span, rank), shares[rank])
    barrier(call, epoch)
    return mine, reduce_slots(call, RELAY, mine, own)


@triton.jit
def _exchange(call: Call, span: Span, first_epoch: tl.tensor) -> None:
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    epoch = first_epoch + 2 * span.turn
    mine, total = reduce_scatter(call, span, epoch, ranks)
    result = finish(call, total)
    put_to_others(call, RELAY + RELAY_HALF, mine, result)
    store(call, mine, result)
    barrier(call, epoch + 1)
    results: tl.tuple = ()
    for rank in tl.static_range(ranks):
        piece = others_piece(call, span, rank)
        results = results + (get(call, call.team.workspace.local, RELAY + RELAY_HALF, rank, piece, result.dtype),)
    for rank in tl.static_range(ranks):
        store(call, others_piece(call, span, rank), results[rank])


start = next_epoch


@triton.jit
def wait(call: Call, ticket: tl.tensor) -> None:
    sweep(_exchange, call, ticket, len(call.team.workspace.ranks))

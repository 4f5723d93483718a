"""The two kernels of `hierarchical`: reduce-scatter inside a peer domain, and all-gather after the domains have met.

Between them the owners' shards lie densely in fp32, and the shard buffer's `ranks` are those of the owners alone. For
min and max the shards hold integers in the floats' order, since libraries differ on NaN and -0.0 but not on those.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import barrier, fenced_sweep
from tilemark.kernels.allreduce.primitives.call import Call, Piece, Span, cut, only_if, others_piece, sweep
from tilemark.kernels.allreduce.primitives.reduction import AVG, MIN, finish
from tilemark.kernels.allreduce.primitives.transfer import load, put, reduce_slots, store
from tilemark.kernels.runtime.workspace import RELAY


@triton.jit
def _shard(call: Call, shards: tl.tensor, span: Span, piece: Piece) -> Any:
    units = span.index * call.units.shape[0] + call.units
    return shards + (units[:, None] * call.lanes.shape[0] + piece.lanes[None, :])


@triton.jit
def _flip_negatives(bits: tl.tensor) -> Any:
    """Map floats' bits to integers of the same order, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _reduce_scatter(call: Call, span: Span, epoch: tl.tensor, owners: tl.constexpr) -> Any:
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
def _scatter(call: Call, span: Span, first_epoch: tl.tensor) -> None:
    epoch = first_epoch + 2 * span.turn
    piece, total = _reduce_scatter(call, span, epoch, len(call.target.peers.ranks))
    bits = total.to(tl.int32, bitcast=True)
    if call.op > AVG:
        # Both extremes map back to a NaN.
        bits = tl.where(total != total, tl.where(call.op == MIN, -0x7FFFFFFF - 1, 0x7FFFFFFF), _flip_negatives(bits))
    tl.store(_shard(call, call.target.peers.local, span, piece), bits, piece.mask[:, None])
    barrier(call, epoch + 1)


@triton.jit
def _gather(call: Call, span: Span, epoch: tl.tensor) -> None:
    for owner in tl.static_range(len(call.source.peers.ranks)):
        piece = cut(call, span, owner)
        bits = tl.load(_shard(call, call.source.peers.ranks[owner], span, piece), piece.mask[:, None])
        bits = tl.where(call.op > AVG, _flip_negatives(bits), bits)
        store(call, piece, finish(call, bits.to(tl.float32, bitcast=True)))


@triton.jit
def scatter(call: Call, ticket: tl.tensor) -> None:
    sweep(_scatter, call, ticket, len(call.target.peers.ranks))


@triton.jit
def gather(call: Call) -> Any:
    return fenced_sweep(_gather, call, len(call.source.peers.ranks))

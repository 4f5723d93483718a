"""Move a piece: to and from the call's arrays on any rank, and through slots of the workspace."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives import multimem
from tilemark.kernels.allreduce.primitives.call import Call, Piece, View, in_channel, only_if, pick
from tilemark.kernels.allreduce.primitives.reduction import combine
from tilemark.kernels.runtime.bridge import laid_like


@triton.jit
def _unit_offsets(view: View, piece: Piece) -> Any:
    return view.offset + piece.row.to(tl.int64) * view.row_stride + piece.column.to(tl.int64) * view.column_stride


@triton.jit
def _addresses(base: tl.tensor, view: View, piece: Piece) -> Any:
    return base + (_unit_offsets(view, piece)[:, None] + piece.lanes.to(tl.int64)[None, :] * view.column_stride)


@triton.jit
def load_from(base: tl.tensor, view: View, piece: Piece) -> Any:
    return tl.load(_addresses(base, view, piece), piece.mask[:, None])


@triton.jit
def store_to(base: tl.tensor, view: View, piece: Piece, values: tl.tensor) -> None:
    addresses = _addresses(base, view, piece)
    tl.store(addresses, laid_like(values, addresses), piece.mask[:, None])


@triton.jit
def load(call: Call, piece: Piece) -> Any:
    """Read this rank's source."""
    return load_from(call.source.peers.local, call.source, piece)


@triton.jit
def store(call: Call, piece: Piece, values: tl.tensor) -> None:
    """Write this rank's target."""
    store_to(call.target.peers.local, call.target, piece, values)


@triton.jit
def _pull_from_each(call: Call, piece: Piece) -> Any:
    return combine(call, [load_from(base, call.source, piece) for base in call.source.peers.ranks])


@triton.jit
def pull(call: Call, piece: Piece) -> Any:
    """Reduce every rank's source, to fp32."""
    if len(call.source.peers.multicast) > 0 and piece.lanes.shape[0] > 1:
        if multimem.can_reduce(call):
            pointers = call.source.peers.multicast[0] + _unit_offsets(call.source, piece)
            total = multimem.load_sum(pointers, piece.mask, piece.lanes)
        else:
            total = _pull_from_each(call, piece)
    else:
        total = _pull_from_each(call, piece)
    return total


@triton.jit
def _push_to_each(call: Call, piece: Piece, values: tl.tensor) -> None:
    for rank in tl.static_range(len(call.target.peers.ranks)):
        store_to(call.target.peers.ranks[rank], call.target, piece, values)


@triton.jit
def push(call: Call, piece: Piece, values: tl.tensor) -> None:
    """Write every rank's target."""
    if len(call.target.peers.multicast) > 0 and piece.lanes.shape[0] > 1:
        if multimem.is_aligned(call, call.target):
            pointers = call.target.peers.multicast[0] + _unit_offsets(call.target, piece)
            multimem.store_everywhere(pointers, values, piece.mask)
        else:
            _push_to_each(call, piece, values)
    else:
        _push_to_each(call, piece, values)


@triton.jit
def _slot(call: Call, workspace: tl.tensor, region: tl.tensor, slot: tl.tensor, dtype: tl.constexpr) -> Any:
    """A region is a row of slots, each with room for one piece of full units. Return each unit's address."""
    return in_channel(call, workspace, region, dtype) + (slot * call.units.shape[0] + call.units) * call.lanes.shape[0]


@triton.jit
def put(call: Call, workspace: tl.tensor, region: tl.tensor, slot: tl.tensor, piece: Piece, values: tl.tensor) -> None:
    """Write a slot in one rank's workspace."""
    pointers = _slot(call, workspace, region, slot, values.dtype)
    tl.store(pointers[:, None] + piece.lanes[None, :], values, piece.mask[:, None])


@triton.jit
def get(call: Call, workspace: tl.tensor, region: tl.tensor, slot: tl.tensor, piece: Piece, dtype: tl.constexpr) -> Any:
    """Read a slot in one rank's workspace."""
    pointers = _slot(call, workspace, region, slot, dtype)
    return tl.load(pointers[:, None] + piece.lanes[None, :], piece.mask[:, None])


@triton.jit
def workspace_of(call: Call, rank: tl.tensor) -> Any:
    return pick(call.team.workspace.ranks, rank)


@triton.jit
def put_to_others(call: Call, region: tl.tensor, piece: Piece, values: tl.tensor) -> None:
    """Write this rank's slot in every other rank's workspace."""
    workspace = call.team.workspace
    if len(workspace.multicast) > 0:
        pointers = _slot(call, workspace.multicast[0], region, call.team.rank, values.dtype)
        multimem.store_everywhere(pointers, values, piece.mask)
    else:
        for rank in tl.static_range(len(workspace.ranks)):
            put(call, workspace.ranks[rank], region, call.team.rank, only_if(piece, rank != call.team.rank), values)


@triton.jit
def reduce_slots(call: Call, region: tl.tensor, piece: Piece, own: tl.tensor) -> Any:
    """Reduce what the other ranks put in their slots here, with this rank's own values in their place, to fp32."""
    values: tl.tuple = ()
    for rank in tl.static_range(len(call.team.workspace.ranks)):
        other = rank != call.team.rank
        theirs = get(call, call.team.workspace.local, region, rank, only_if(piece, other), own.dtype)
        values = values + (tl.where(other, theirs, own),)
    return combine(call, values)

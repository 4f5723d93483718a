"""One block's part in a collective, and how the elements are dealt out.

A row is cut into units of 16 bytes; elements left over at its end are units of their own. A piece is one unit for each
of `call.units`, and a span is one piece or one for each rank. Blocks take spans in rotation, so block i covers the
same elements on every rank, and needs to wait only for block i of its peers.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.workspace import CHANNEL_BYTES, DeviceTeam

UNIT_BYTES = tl.constexpr(16)
_NO_LIMIT = tl.constexpr(2**31 - 1)


class View(NamedTuple):
    """Where the elements of a call lie. Counts are in elements."""

    peers: Peers
    offset: Any
    row_stride: Any
    column_stride: Any


class Call(NamedTuple):
    """`units` and `lanes` are ranges, whose lengths carry the units in a piece and the elements in a full unit.

    `lone` holds the lanes of an element that is a unit of its own, or is empty if rows are whole units.
    `opens_kernel` says that the kernel has touched no array before this call.
    """

    team: DeviceTeam
    channel: Any
    source: View
    target: View
    rows: Any
    columns: Any
    op: Any
    contributors: Any
    root: Any
    block: Any
    blocks: Any
    units: Any
    lanes: Any
    lone: Any
    opens_kernel: Any


class Span(NamedTuple):
    """`index` counts the spans of the call and `turn` those of this block. The rest locates its units."""

    index: Any
    turn: Any
    first_unit: Any
    units_per_row: Any
    first_column: Any
    lanes: Any


class Piece(NamedTuple):
    row: Any
    column: Any
    mask: Any
    lanes: Any


@triton.jit
def _sweep_columns(
    step: tl.constexpr,
    call: Call,
    argument: tl.tensor,
    turn: tl.tensor,
    earlier_spans: tl.tensor,
    units_per_row: tl.tensor,
    first_column: tl.tensor,
    lanes: tl.tensor,
    limit: tl.tensor,
    pieces: tl.constexpr,
) -> Any:
    span_units: tl.constexpr = pieces * call.units.shape[0]
    end = earlier_spans + tl.cdiv(call.rows * units_per_row, span_units)
    for index in range(call.block + turn * call.blocks, tl.minimum(end, limit), call.blocks):
        step(
            call, Span(index, turn, (index - earlier_spans) * span_units, units_per_row, first_column, lanes), argument
        )
        turn += 1
    return turn, end


@triton.jit
def sweep(
    step: tl.constexpr, call: Call, argument: tl.tensor, pieces: tl.constexpr, limit: tl.tensor = _NO_LIMIT
) -> Any:
    """Run `step(call, span, argument)` on this block's spans with an index below `limit`; return how many."""
    width: tl.constexpr = call.lanes.shape[0]
    full = call.columns // width
    none = tl.cast(0, tl.int32)
    turn, end = _sweep_columns(step, call, argument, none, none, full, none, call.lanes, limit, pieces)
    if len(call.lone) > 0:
        left_over = call.columns % width
        turn, _ = _sweep_columns(step, call, argument, turn, end, left_over, full * width, call.lone[0], limit, pieces)
    return turn


@triton.jit
def later_span(call: Call, span: Span, turns: tl.tensor, pieces: tl.constexpr) -> Span:
    """The span of the same kind that this block takes some turns later, or earlier. It is empty if there is none."""
    first_unit = span.first_unit + turns * call.blocks * (pieces * call.units.shape[0])
    first_unit = tl.where(first_unit < 0, call.rows * span.units_per_row, first_unit)
    index = span.index + turns * call.blocks
    return Span(index, span.turn + turns, first_unit, span.units_per_row, span.first_column, span.lanes)


@triton.jit
def has_units(call: Call, span: Span) -> Any:
    return span.first_unit < call.rows * span.units_per_row


@triton.jit
def cut(call: Call, span: Span, index: tl.tensor) -> Piece:
    """Return one of a span's pieces."""
    unit = span.first_unit + index * call.units.shape[0] + call.units
    # With one row known at compile time, the division is dropped.
    row = tl.where(call.rows == 1, 0, unit // span.units_per_row)
    column = span.first_column + (unit - row * span.units_per_row) * span.lanes.shape[0]
    return Piece(row, column, unit < call.rows * span.units_per_row, span.lanes)


@triton.jit
def only_if(piece: Piece, condition: tl.tensor) -> Piece:
    return Piece(piece.row, piece.column, piece.mask & condition, piece.lanes)


@triton.jit
def others_piece(call: Call, span: Span, rank: tl.tensor) -> Any:
    """Return a rank's piece of a span, or an empty one if that is this rank."""
    return only_if(cut(call, span, rank), rank != call.team.rank)


@triton.jit
def pick(choices: tl.tuple, index: tl.tensor) -> Any:
    """Index a tuple at run time."""
    chosen = choices[0]
    for other in tl.static_range(1, len(choices)):
        chosen = tl.where(index == other, choices[other], chosen)
    return chosen


@triton.jit
def in_channel(call: Call, workspace: tl.tensor, offset: tl.tensor, dtype: tl.constexpr) -> Any:
    """Return a typed pointer `offset` bytes into this block's channel of one rank's workspace."""
    return (workspace + (call.channel * CHANNEL_BYTES + offset)).to(tl.pointer_type(dtype))

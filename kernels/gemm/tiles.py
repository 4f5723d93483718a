"""Device functions that turn a tile's index into its place in a dense or grouped product.

They name no layout, so Triton and Gluon kernels share them. `lanes` is `arange(0, FORMAT.group_lanes)` as one row.
"""

from typing import Any

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call, Side

# Consecutive tiles fill a band of this many rows column by column, so that concurrent tiles share both operands in L2.
BAND_ROWS = tl.constexpr(2048)
# A tile this wide is a band of A's rows, for kernels that walk A alone.
ALL_COLUMNS = tl.constexpr(2**30)


@triton.jit
def lines(pointer: tl.tensor, count: tl.tensor, pitch: tl.tensor) -> tl.tensor:
    """The elements in `count` rows or groups whose pitch counts 16 bytes."""
    return count.to(tl.int64) * pitch * (128 // pointer.dtype.element_ty.primitive_bitwidth)


@triton.jit
def _total(row: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(row, 1), 0)


@triton.jit
def _tile_origin(index: tl.tensor, m: tl.tensor, n: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> Any:
    band_tiles = BAND_ROWS // BLOCK_M * tl.cdiv(n, BLOCK_N)
    first = index // band_tiles * (BAND_ROWS // BLOCK_M)
    height = tl.minimum(tl.cdiv(m, BLOCK_M) - first, BAND_ROWS // BLOCK_M)
    inside = index % band_tiles
    return (first + inside % height) * BLOCK_M, inside // height * BLOCK_N


@triton.jit
def _group_bounds(call: Call, group: tl.tensor, total: tl.tensor, UNIT: tl.constexpr) -> Any:
    """A group's start and size, kept inside the operand whatever `offs` holds. The group after the last is the rest."""
    start = tl.load(call.offs + group - 1, (group > 0) & (group <= call.groups), 0)
    end = tl.where(group == call.groups, total, tl.load(call.offs + group, group < call.groups, 0))
    start = tl.minimum(tl.maximum(start, 0), total) // UNIT
    end = tl.minimum(tl.maximum(end, 0), total) // UNIT
    return start * UNIT, tl.maximum(end - start, 0) * UNIT


@triton.jit
def _view(
    side: Side, group: tl.tensor, rows: tl.tensor, data_offset: tl.tensor, scale_offset: tl.tensor, origin: tl.tensor
) -> Any:
    return Side(
        side.data + data_offset,
        side.scale + scale_offset,
        side.global_scale + group,
        rows,
        side.pitch,
        side.group_pitch,
        side.scale_pitch,
        side.scale_size,
        origin,
    )


@triton.jit
def from_stack(side: Side, group: tl.tensor) -> Any:
    data_offset = lines(side.data, group, side.group_pitch)
    return _view(side, group, side.rows, data_offset, group.to(tl.int64) * side.scale_size, group * side.rows)


@triton.jit
def _from_rows(
    side: Side, group: tl.tensor, start: tl.tensor, rows: tl.tensor, padded_start: tl.tensor, BLOCKS: tl.constexpr
) -> Any:
    if BLOCKS.swizzled:
        # The host cannot know how much padding the groups need, so a short buffer must not be overrun here.
        last_start = side.scale_size // (512 * tl.maximum(side.scale_pitch, 1)) - tl.cdiv(rows, 128)
        scale_offset = tl.minimum(padded_start // 128, last_start).to(tl.int64) * side.scale_pitch * 512
    else:
        scale_offset = start
    return _view(side, group, rows, lines(side.data, start, side.pitch), scale_offset, start)


@triton.jit
def _ragged_tiles(
    call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    """Each group's start, size and number of tiles, where `offs` cuts M or N."""
    if FORMAT.split == "m":
        starts, sizes = _group_bounds(call, lanes, call.a.rows, 1)
        tiles = tl.cdiv(sizes, BLOCK_M) * tl.cdiv(call.b.rows, BLOCK_N)
    else:
        starts, sizes = _group_bounds(call, lanes, call.b.rows, 8)
        tiles = tl.cdiv(call.a.rows, BLOCK_M) * tl.cdiv(sizes, BLOCK_N)
    return starts, sizes, tiles


@triton.jit
def count_tiles(
    call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    if FORMAT.split == "m" or FORMAT.split == "n":
        count = _total(_ragged_tiles(call, lanes, FORMAT, BLOCK_M, BLOCK_N)[2])
    else:
        count = call.groups * tl.cdiv(call.a.rows, BLOCK_M) * tl.cdiv(call.b.rows, BLOCK_N)
    return count


@triton.jit
def _find_group(
    index: tl.tensor, call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    """The product of the group that holds a tile, and the tile's index in it."""
    if FORMAT.split == "m" or FORMAT.split == "n":
        starts, sizes, tiles = _ragged_tiles(call, lanes, FORMAT, BLOCK_M, BLOCK_N)
        before = tl.cumsum(tiles, 1) <= index
        group = _total(before.to(tl.int32))
        index -= _total(tl.where(before, tiles, 0))
        start = _total(tl.where(lanes == group, starts, 0))
        size = _total(tl.where(lanes == group, sizes, 0))
        padded_start = _total(tl.where(before, tl.cdiv(sizes, 128), 0)) * 128
        # What lies past the last offset is an empty sum.
        k_units = tl.where(group < call.groups, call.k_units, 0)
        group = tl.minimum(group, call.groups - 1)
        if FORMAT.split == "m":
            a, b = _from_rows(call.a, group, start, size, padded_start, FORMAT.a), from_stack(call.b, group)
            out = call.out + lines(call.out, start, call.out_pitch)
        else:
            a, b = from_stack(call.a, group), _from_rows(call.b, group, start, size // 8 * 8, padded_start, FORMAT.b)
            out = call.out + start // 8 * 8
    else:
        tiles = tl.cdiv(call.a.rows, BLOCK_M) * tl.cdiv(call.b.rows, BLOCK_N)
        group = index // tiles
        index -= group * tiles
        out = call.out + lines(call.out, group, call.out_group_pitch)
        if FORMAT.split == "k":
            start, size = _group_bounds(call, group, call.k_units * 16, 16)
            a = _view(call.a, group, call.a.rows, start, group * call.a.rows, call.a.origin)
            b = _view(call.b, group, call.b.rows, start, group * call.b.rows, call.b.origin)
            k_units = size // 16
        else:
            a, b, k_units = from_stack(call.a, group), from_stack(call.b, group), call.k_units
    return Call(a, b, out, call.out_pitch, call.out_group_pitch, call.bias, k_units, call.offs, call.groups), index


@triton.jit
def find_tile(
    index: tl.tensor, call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    """Return the dense product that a tile belongs to, and the tile's first row and column in it."""
    if FORMAT.split == "":
        product = call
    else:
        product, index = _find_group(index, call, lanes, FORMAT, BLOCK_M, BLOCK_N)
    row, column = _tile_origin(index, product.a.rows, product.b.rows, BLOCK_M, BLOCK_N)
    return product, row, column


@triton.jit
def row_starts(side: Side, rows: tl.tensor) -> Any:
    """Pointers to the first bytes of rows. A row past the end repeats the last one, whose copies are never stored."""
    return side.data + lines(side.data, tl.minimum(rows, side.rows - 1), side.pitch)


@gluon.jit
def warp_lanes(FORMAT: gl.constexpr) -> Any:
    """`lanes` for a Gluon kernel. Every warp holds all the groups, so that finding a tile needs no barrier."""
    layout: gl.constexpr = gl.BlockedLayout([1, FORMAT.group_lanes // 32], [1, 32], [gl.num_warps(), 1], [1, 0])
    return gl.arange(0, FORMAT.group_lanes, gl.SliceLayout(0, layout))[None, :]

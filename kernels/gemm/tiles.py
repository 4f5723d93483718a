"""Device functions that turn a tile's index into its place in a dense or grouped product.

They name no layout, so Triton and Gluon kernels share them. `lanes` comes from `block_lanes` or `warp_lanes`.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call, Side

# Consecutive tiles fill a band of this many rows column by column, so that concurrent tiles share both operands in L2.
BAND_ROWS = tl.constexpr(2048)
# A tile this wide is a band of A's rows, for kernels that walk A alone.
ALL_COLUMNS = tl.constexpr(2**30)


class TileMap(NamedTuple):
    """A product's `total` of tiles.

    Where `offs` cuts M or N, each lane holds a group's start and size along that axis, its number of tiles, and the
    number up to its end. Otherwise those fields mean nothing.
    """

    total: Any
    lanes: Any
    starts: Any
    sizes: Any
    tiles: Any
    ends: Any


@triton.jit
def lines(pointer: tl.tensor, count: tl.tensor, pitch: tl.tensor) -> tl.tensor:
    """The elements in `count` rows or groups whose pitch counts 16 bytes."""
    return count.to(tl.int64) * pitch * (128 // pointer.dtype.element_ty.primitive_bitwidth)


@triton.jit
def _total(row: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(row, 1), 0)


@triton.jit
def _tile_origin(index: tl.tensor, m: tl.tensor, n: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> Any:
    if m <= 2 * BLOCK_M:
        # Divisions take as long as a short tile's steps, and one or two rows of tiles need none.
        two = tl.where(m > BLOCK_M, 1, 0)
        down, across = index & two, index >> two
    else:
        band_tiles = tl.cast(BAND_ROWS // BLOCK_M * tl.cdiv(n, BLOCK_N), tl.uint32)
        first = (tl.cast(index, tl.uint32) // band_tiles).to(tl.int32) * (BAND_ROWS // BLOCK_M)
        height = tl.minimum(tl.cdiv(m, BLOCK_M) - first, BAND_ROWS // BLOCK_M).to(tl.uint32)
        inside = tl.cast(index, tl.uint32) % band_tiles
        down, across = first + (inside % height).to(tl.int32), (inside // height).to(tl.int32)
    return down * BLOCK_M, across * BLOCK_N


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
def _ragged_bounds(call: Call, lanes: tl.tensor, FORMAT: tl.constexpr) -> Any:
    along_m: tl.constexpr = FORMAT.split == "m"
    return _group_bounds(call, lanes, call.a.rows if along_m else call.b.rows, 1 if along_m else 8)


@triton.jit
def map_tiles(call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> Any:
    down, across = tl.cdiv(call.a.rows, BLOCK_M), tl.cdiv(call.b.rows, BLOCK_N)
    if FORMAT.split == "m" or FORMAT.split == "n":
        starts, sizes = _ragged_bounds(call, lanes, FORMAT)
        tiles = tl.cdiv(sizes, BLOCK_M) * across if FORMAT.split == "m" else down * tl.cdiv(sizes, BLOCK_N)
        result = TileMap(_total(tiles), lanes, starts, sizes, tiles, tl.cumsum(tiles, 1))
    else:
        result = TileMap(call.groups * down * across, lanes, lanes, lanes, lanes, lanes)
    return result


@triton.jit
def is_outdated(tile_map: TileMap, call: Call, FORMAT: tl.constexpr) -> Any:
    """Whether `offs`, which cuts M or N, has changed since the map was made."""
    starts, sizes = _ragged_bounds(call, tile_map.lanes, FORMAT)
    return _total(((starts != tile_map.starts) | (sizes != tile_map.sizes)).to(tl.int32)) != 0


@triton.jit
def _find_group(
    index: tl.tensor, call: Call, tile_map: TileMap, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    """The product of the group that holds a tile, and the tile's index in it."""
    if FORMAT.split == "m" or FORMAT.split == "n":
        _, lanes, starts, sizes, tiles, ends = tile_map
        before = ends <= index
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
    index: tl.tensor, call: Call, tile_map: TileMap, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    """Return the dense product that a tile belongs to, and the tile's first row and column in it."""
    if FORMAT.split == "":
        product = call
    else:
        product, index = _find_group(index, call, tile_map, FORMAT, BLOCK_M, BLOCK_N)
    row, column = _tile_origin(index, product.a.rows, product.b.rows, BLOCK_M, BLOCK_N)
    return product, row, column


@triton.jit
def row_starts(side: Side, rows: tl.tensor) -> Any:
    """Pointers to the first bytes of rows. A row past the end repeats the last one, whose copies are never stored."""
    return side.data + lines(side.data, tl.minimum(rows, side.rows - 1), side.pitch)


@triton.jit
def block_lanes(FORMAT: tl.constexpr) -> Any:
    """One row with a number for each group, for a Triton kernel."""
    return tl.arange(0, FORMAT.group_lanes)[None, :]


@gluon.jit
def warp_lanes(FORMAT: gl.constexpr) -> Any:
    """The same for Gluon. Every warp holds all the groups, so that finding a tile needs no barrier."""
    layout: gl.constexpr = gl.BlockedLayout([1, FORMAT.group_lanes // 32], [1, 32], [gl.num_warps(), 1], [1, 0])
    return gl.arange(0, FORMAT.group_lanes, gl.SliceLayout(0, layout))[None, :]

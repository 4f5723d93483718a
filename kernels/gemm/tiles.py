"""Device functions that turn a tile's index into its place in a dense or grouped product.

They name no layout, so Triton and Gluon kernels share them. `lanes` comes from `block_lanes` or `warp_lanes`.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.views import from_rows, from_stack, lines, view

# Consecutive tiles fill a band of this many rows column by column, so that concurrent tiles share both operands in L2.
BAND_ROWS = tl.constexpr(2048)
# A tile this wide is a band of A's rows, for kernels that walk A alone.
ALL_COLUMNS = tl.constexpr(2**30)


class TileMap(NamedTuple):
    """A product's `total` of tiles, and where `offs` cuts M or N a table with a lane for each group.

    A lane holds the group's start and size along that axis, its blocks of 128 scales, its tiles, and the tiles up to
    its end. If the format has several `group_runs`, a lane stands for a run of groups and has no start or size.
    """

    total: Any
    lanes: Any
    starts: Any
    sizes: Any
    scale_blocks: Any
    tiles: Any
    ends: Any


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
def _ragged_bounds(call: Call, lanes: tl.tensor, FORMAT: tl.constexpr) -> Any:
    along_m: tl.constexpr = FORMAT.split == "m"
    return _group_bounds(call, lanes, call.a.rows if along_m else call.b.rows, 1 if along_m else 8)


@triton.jit
def _map_groups(
    call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    starts, sizes = _ragged_bounds(call, lanes, FORMAT)
    if FORMAT.split == "m":
        tiles = tl.cdiv(sizes, BLOCK_M) * tl.cdiv(call.b.rows, BLOCK_N)
    else:
        tiles = tl.cdiv(call.a.rows, BLOCK_M) * tl.cdiv(sizes, BLOCK_N)
    return TileMap(_total(tiles), lanes, starts, sizes, tl.cdiv(sizes, 128), tiles, tl.cumsum(tiles, 1))


@triton.jit
def map_tiles(call: Call, lanes: tl.tensor, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> Any:
    nothing = 0 * lanes
    if FORMAT.split != "m" and FORMAT.split != "n":
        total = call.groups * tl.cdiv(call.a.rows, BLOCK_M) * tl.cdiv(call.b.rows, BLOCK_N)
        result = TileMap(total, lanes, nothing, nothing, nothing, nothing, nothing)
    elif FORMAT.group_runs == 1:
        result = _map_groups(call, lanes, FORMAT, BLOCK_M, BLOCK_N)
    else:
        scale_blocks, tiles = nothing, nothing
        for run in tl.static_range(tl.constexpr(FORMAT.group_runs)):
            groups = _map_groups(call, run * FORMAT.group_lanes + lanes, FORMAT, BLOCK_M, BLOCK_N)
            scale_blocks = tl.where(lanes == run, _total(groups.scale_blocks), scale_blocks)
            tiles = tl.where(lanes == run, groups.total, tiles)
        result = TileMap(_total(tiles), lanes, nothing, nothing, scale_blocks, tiles, tl.cumsum(tiles, 1))
    return result


@triton.jit
def is_outdated(tile_map: TileMap, call: Call, FORMAT: tl.constexpr) -> Any:
    """Whether `offs` has changed since a map of one run of groups along M or N was made."""
    starts, sizes = _ragged_bounds(call, tile_map.lanes, FORMAT)
    return _total(((starts != tile_map.starts) | (sizes != tile_map.sizes)).to(tl.int32)) != 0


@triton.jit
def _find_lane(index: tl.tensor, tile_map: TileMap) -> Any:
    """The lane that holds a tile, the tile's index in it, and the blocks of scales before it."""
    before = tile_map.ends <= index
    tiles, scale_blocks = tl.where(before, tile_map.tiles, 0), tl.where(before, tile_map.scale_blocks, 0)
    return _total(before.to(tl.int32)), index - _total(tiles), _total(scale_blocks)


@triton.jit
def _find_group(
    index: tl.tensor, call: Call, tile_map: TileMap, FORMAT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> Any:
    """The product of the group that holds a tile, and the tile's index in it."""
    if FORMAT.split == "m" or FORMAT.split == "n":
        group, scale_blocks = 0, 0
        if FORMAT.group_runs > 1:
            run, index, scale_blocks = _find_lane(index, tile_map)
            group = run * FORMAT.group_lanes
            tile_map = _map_groups(call, group + tile_map.lanes, FORMAT, BLOCK_M, BLOCK_N)
        lane, index, more_blocks = _find_lane(index, tile_map)
        group, padded_start = group + lane, 128 * (scale_blocks + more_blocks)
        start = _total(tl.where(tile_map.lanes == group, tile_map.starts, 0))
        size = _total(tl.where(tile_map.lanes == group, tile_map.sizes, 0))
        # What lies past the last offset is an empty sum.
        k_units = tl.where(group < call.groups, call.k_units, 0)
        group = tl.minimum(group, call.groups - 1)
        if FORMAT.split == "m":
            a, b = from_rows(call.a, group, start, size, padded_start, FORMAT.a), from_stack(call.b, group)
            out = call.out + lines(call.out, start, call.out_pitch)
        else:
            a, b = from_stack(call.a, group), from_rows(call.b, group, start, size // 8 * 8, padded_start, FORMAT.b)
            out = call.out + start // 8 * 8
    else:
        tiles = tl.cdiv(call.a.rows, BLOCK_M) * tl.cdiv(call.b.rows, BLOCK_N)
        group = index // tiles
        index -= group * tiles
        out = call.out + lines(call.out, group, call.out_group_pitch)
        if FORMAT.split == "k":
            start, size = _group_bounds(call, group, call.k_units * 16, 16)
            a = view(call.a, group, call.a.rows, start, group * call.a.rows, call.a.origin)
            b = view(call.b, group, call.b.rows, start, group * call.b.rows, call.b.origin)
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
def block_lanes(FORMAT: tl.constexpr) -> Any:
    """One row with a number for each group of a run, for a Triton kernel."""
    return tl.arange(0, FORMAT.group_lanes)[None, :]


@gluon.jit
def warp_lanes(FORMAT: gl.constexpr) -> Any:
    """The same for Gluon. Every warp holds all the groups, so that finding a tile needs no barrier."""
    layout: gl.constexpr = gl.BlockedLayout([1, FORMAT.group_lanes // 32], [1, 32], [gl.num_warps(), 1], [1, 0])
    return gl.arange(0, FORMAT.group_lanes, gl.SliceLayout(0, layout))[None, :]

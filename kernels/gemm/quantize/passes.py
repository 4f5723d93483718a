"""The quantisers' kernels. Each program takes one tile of one matrix; the grid's second axis runs over a stack."""

from typing import NamedTuple

import triton
import triton.language as tl

from tilemark.kernels.gemm.quantize.arithmetic import (
    INFINITY_BITS,
    divide,
    e2m1_words,
    e8m0_scale,
    f32_scale,
    fp8_codes,
    magnitude,
    nvfp4_blocks,
    row_maxima,
)
from tilemark.kernels.gemm.recipes import swizzled_offset
from tilemark.kernels.runtime.bridge import Pointer
from tilemark.kernels.runtime.overlap import follow_previous_kernel


class Matrices(NamedTuple):
    """The source, and the dense arrays that receive its elements and scales."""

    source: Pointer
    data: Pointer
    scale: Pointer
    k: int
    row_stride: int
    matrix_stride: int


@triton.jit
def _load(matrices: tl.tuple, row: tl.tensor, column: tl.tensor, end_row: tl.tensor) -> tl.tensor:
    start = matrices.source + tl.program_id(1).to(tl.int64) * matrices.matrix_stride
    inside = (row < end_row) & (column < matrices.k)
    return tl.load(start + row.to(tl.int64) * matrices.row_stride + column, inside, 0.0).to(tl.float32)


@triton.jit
def _store(
    matrices: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    end_row: tl.tensor,
    width: tl.tensor,
    codes: tl.tensor,
) -> None:
    """`column` and `width` count the elements of `data`, which are bytes for FP8 and words for FP4."""
    line = tl.program_id(1).to(tl.int64) * rows + row
    tl.store(matrices.data + line * width + column, codes, (row < end_row) & (column < width))


@triton.jit
def _store_fp8(
    matrices: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    limit: tl.constexpr,
) -> None:
    quotient = tl.where(magnitude(scale) < INFINITY_BITS, divide(values, scale), 0.0)
    _store(matrices, row, column, rows, rows, matrices.k, fp8_codes(quotient, limit))


@triton.jit
def _group_bounds(offs: tl.tensor, groups: tl.tensor, rows: tl.tensor, group: tl.tensor) -> tl.tensor:
    """The rows of a group. Those past the last offset are group number `groups`. Bad offsets stay inside the rows."""
    start = tl.minimum(tl.maximum(tl.load(offs + group - 1, (group > 0) & (group <= groups), 0), 0), rows)
    end = tl.minimum(tl.maximum(tl.load(offs + group, group < groups, rows), start), rows)
    return start, end


@triton.jit(do_not_specialize=["rows", "groups"])
def tensor_scale(
    matrices: tl.tuple,
    rows: tl.tensor,
    offs: tl.tensor,
    groups: tl.tensor,
    state: tl.tensor,
    target: tl.tensor,
    limit: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    """Write one scale for each matrix or group. `state` holds a maximum and a count for each, and is left zero."""
    follow_previous_kernel()
    which, start, end = tl.program_id(1), 0, rows
    if offs is not None:
        start, end = _group_bounds(offs, groups, rows, which)
    across = tl.cdiv(matrices.k, tile_k)
    tiles = tl.cdiv(end - start, tile_rows) * across
    largest = tl.zeros((tile_rows, tile_k), tl.int32)
    for step in range(tl.program_id(0), tiles, tl.num_programs(0)):
        # Last tile first, so that the next pass begins with what is still in L2.
        tile = tiles - 1 - step
        row = start + tile // across * tile_rows + tl.arange(0, tile_rows)[:, None]
        column = tile % across * tile_k + tl.arange(0, tile_k)[None, :]
        largest = tl.maximum(largest, magnitude(_load(matrices, row, column, end)))
    tl.atomic_max(state + 2 * which, tl.max(largest), sem="relaxed")
    # The count releases this program's maximum, and the last program to arrive acquires them all.
    if tl.atomic_add(state + 2 * which + 1, 1, sem="acq_rel") == tl.num_programs(0) - 1:
        tl.store(target + which, f32_scale(tl.atomic_xchg(state + 2 * which, 0, sem="relaxed"), limit))
        tl.store(state + 2 * which + 1, 0)


@triton.jit(do_not_specialize=["rows"])
def quantize_rows(
    matrices: tl.tuple, rows: tl.tensor, limit: tl.constexpr, tile_rows: tl.constexpr, tile_k: tl.constexpr
) -> None:
    """One scale a row. The first `tile_k` values stay in registers; the rest of a longer row is read twice."""
    follow_previous_kernel()
    row = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)[:, None]
    column = tl.arange(0, tile_k)[None, :]
    head = _load(matrices, row, column, rows)
    largest = row_maxima(head)
    rest_k: tl.constexpr = tile_k // 2
    rest = tl.arange(0, rest_k)[None, :]
    for first in range(tile_k, matrices.k, rest_k):
        largest = tl.maximum(largest, row_maxima(_load(matrices, row, first + rest, rows)))
    scale = f32_scale(largest, limit)
    _store_fp8(matrices, row, column, rows, head, scale, limit)
    for first in range(tile_k, matrices.k, rest_k):
        _store_fp8(matrices, row, first + rest, rows, _load(matrices, row, first + rest, rows), scale, limit)
    tl.store(matrices.scale + tl.program_id(1).to(tl.int64) * rows + row, scale, row < rows)


@triton.jit(do_not_specialize=["rows"])
def quantize_f32_blocks(
    matrices: tl.tuple,
    rows: tl.tensor,
    limit: tl.constexpr,
    block_rows: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    """Blocks of `block_rows` by 128 values. With `block_rows` None, the whole matrix's scale is already written."""
    follow_previous_kernel()
    tl.static_assert(block_rows is None or (tile_k == 128 and (block_rows == 1 or block_rows == tile_rows)))
    across = tl.cdiv(matrices.k, tile_k)
    tile_row, block = tl.program_id(0) // across, tl.program_id(0) % across
    row = tile_row * tile_rows + tl.arange(0, tile_rows)[:, None]
    column = block * tile_k + tl.arange(0, tile_k)[None, :]
    values = _load(matrices, row, column, rows)
    matrix = tl.program_id(1).to(tl.int64)
    if block_rows is None:
        scale = tl.load(matrices.scale + matrix)
    elif block_rows == 1:
        scale = f32_scale(row_maxima(values), limit)
        tl.store(matrices.scale + (matrix * across + block) * rows + row, scale, row < rows)
    else:
        scale = f32_scale(tl.max(magnitude(values)), limit)
        padded = tl.cdiv(across, 4) * 4
        # The last block of a line also zeroes the padding after it.
        slot = block + tl.arange(0, 4)
        line = matrices.scale + (matrix * tl.cdiv(rows, tile_rows) + tile_row) * padded
        ours = (slot == block) | ((block == across - 1) & (slot < padded))
        tl.store(line + slot, tl.where(slot == block, scale, 0.0), ours)
    _store_fp8(matrices, row, column, rows, values, scale, limit)


@triton.jit
def _find_group(
    offs: tl.tensor, groups: tl.tensor, rows: tl.tensor, padded_row: tl.tensor, group_slots: tl.constexpr
) -> tl.tensor:
    """Return the group that holds a row of the padded scales, that row's place in the source, and the group's end."""
    slot = tl.arange(0, group_slots)
    start, end = _group_bounds(offs, groups, rows, slot)
    padded = tl.where(slot < groups, tl.cdiv(end - start, 128) * 128, 0)
    before = (tl.cumsum(padded, 0) <= padded_row) & (slot < groups)
    group = tl.sum(tl.where(before, 1, 0))
    start, end = _group_bounds(offs, groups, rows, group)
    return group, start + padded_row - tl.sum(tl.where(before, padded, 0)), end


@triton.jit(do_not_specialize=["rows", "groups"])
def quantize_swizzled(
    matrices: tl.tuple,
    rows: tl.tensor,
    offs: tl.tensor,
    groups: tl.tensor,
    global_scale: tl.tensor,
    limit: tl.constexpr,
    block_k: tl.constexpr,
    round_up: tl.constexpr,
    group_slots: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    """Blocks of 32 values with e8m0 scales, or of 16 with e4m3. The grid covers the padding, which it zeroes."""
    follow_previous_kernel()
    blocks: tl.constexpr = tile_k // block_k
    scale_tiles = tl.cdiv(matrices.k, 4 * block_k)
    across = tl.cdiv(matrices.k, tile_k)
    padded_row = tl.program_id(0) // across * tile_rows
    group, first_row, end_row, filled_end = tl.program_id(1), padded_row, rows, rows
    if offs is not None:
        group, first_row, end_row = _find_group(offs, groups, rows, padded_row, group_slots)
        filled_end = tl.where(group < groups, end_row, 0)
    down = tl.arange(0, tile_rows * blocks)[:, None] // blocks
    row = first_row + down
    block = tl.program_id(0) % across * blocks + tl.arange(0, tile_rows * blocks)[:, None] % blocks
    # FP4 is bound by arithmetic. Loading a block in two halves gives each thread twice as much of it, which halves
    # the number of threads that repeat the work on its scale.
    halves: tl.constexpr = 2 if limit == 6 else 1
    column = block * block_k + tl.arange(0, block_k // halves)[None, :]
    values = _load(matrices, row, column, filled_end)
    largest = row_maxima(values)
    if halves == 2:
        second = _load(matrices, row, column + block_k // 2, filled_end)
        largest = tl.maximum(largest, row_maxima(second))
        values = tl.reshape(tl.permute(tl.join(values, second), (0, 2, 1)), (tile_rows * blocks, block_k))
    if block_k == 32:
        byte, factor = e8m0_scale(largest, limit, round_up)
        scaled, finite = values * factor, largest < INFINITY_BITS
    else:
        overall = tl.full((), 1.0, tl.float32)
        if global_scale is not None:
            overall = tl.load(global_scale + group, filled_end > 0, 1.0)
        byte, scaled, finite = nvfp4_blocks(values, largest, overall)
    if limit == 6:
        words = e2m1_words(scaled)
        word = block * (block_k // 8) + tl.arange(0, block_k // 8)[None, :]
        _store(matrices, row, word, rows, end_row, matrices.k // 8, tl.where(finite, words, 0))
    else:
        _store(matrices, row, column, rows, end_row, matrices.k, fp8_codes(tl.where(finite, scaled, 0.0), limit))
    line = tl.program_id(1).to(tl.int64) * tl.cdiv(rows, 128) + (padded_row >> 7)
    # The masks tell the compiler that nothing is negative, which turns the divisions into shifts.
    within = swizzled_offset((padded_row + down) & 127, block & 0x7FFFFFFF, scale_tiles)
    place = matrices.scale + line * scale_tiles * 512 + within
    filled = (row < filled_end) & (block * block_k < matrices.k)
    tl.store(place, tl.where(filled, byte, 0).to(tl.uint8), block < 4 * scale_tiles)

"""Device functions that point into an operand: at its rows, or at one group's part of it."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.gemm.arguments import Side


@triton.jit
def lines(pointer: tl.tensor, count: tl.tensor, pitch: tl.tensor) -> tl.tensor:
    """The elements in `count` rows or groups whose pitch counts 16 bytes."""
    return count.to(tl.int64) * pitch * (128 // pointer.dtype.element_ty.primitive_bitwidth)


@triton.jit
def row_starts(side: Side, rows: tl.tensor) -> Any:
    """Pointers to the first bytes of rows. A row past the end repeats the last one, whose copies are never stored."""
    return side.data + lines(side.data, tl.minimum(rows, side.rows - 1), side.pitch)


@triton.jit
def view(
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
    return view(side, group, side.rows, data_offset, group.to(tl.int64) * side.scale_size, group * side.rows)


@triton.jit
def from_rows(
    side: Side, group: tl.tensor, start: tl.tensor, rows: tl.tensor, padded_start: tl.tensor, BLOCKS: tl.constexpr
) -> Any:
    if BLOCKS.swizzled:
        # The host cannot know how much padding the groups need, so a short buffer must not be overrun here.
        last_start = side.scale_size // (512 * tl.maximum(side.scale_pitch, 1)) - tl.cdiv(rows, 128)
        scale_offset = tl.minimum(padded_start // 128, last_start).to(tl.int64) * side.scale_pitch * 512
    else:
        scale_offset = start
    return view(side, group, rows, lines(side.data, start, side.pitch), scale_offset, start)

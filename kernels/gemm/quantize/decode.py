"""Turn a quantised operand back into numbers on the device, for checking and for the bf16 baseline.

It shares no code with the GEMM kernels' own decoding: bytes go through the reference's tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.gemm import reference
from tilemark.kernels.gemm.problem import Operand
from tilemark.kernels.gemm.recipes import E2M1_PAIR, FP32, Scaling, ScalingType, ceil_div, swizzled_offset
from tilemark.kernels.runtime.arrays import Array, pointer
from tilemark.kernels.runtime.bridge import Launch, Pointer
from tilemark.kernels.runtime.device import Device

_TILE_K = 128


@dataclass(frozen=True)
class Matrix:
    """One separately scaled (rows, K) part of an operand. `scale_rows` counts the rows that its scale array serves."""

    scaling: Scaling
    rows: int
    k: int
    scale_rows: int
    row_stride: int
    data: Array
    scale: Array
    global_scale: Pointer | None


def _moved(array: Array, elements: int) -> Array:
    return array._replace(address=array.address + elements * array.dtype.itemsize)


def matrices(operand: Operand, scaling: Scaling, side: str, k: int, ends: Sequence[int] | None = None) -> list[Matrix]:
    """Split an operand into its groups: those of a stack, or those whose end rows are `ends`. A dense one is one."""
    data, scale, axis = operand.data, operand.scale, -2 if side == "a" else -1
    rows, row_stride = data.shape[axis], data.strides[axis]
    if len(data.shape) == 3:
        parts = [(rows, group * data.strides[0], group * scale.strides[0]) for group in range(data.shape[0])]
    else:
        parts, swizzled_start = [], 0
        for start, end in pairwise([0, *(ends or [rows])]):
            parts.append((end - start, start * row_stride, swizzled_start if scaling.swizzled else start))
            swizzled_start += scaling.shape(end - start, k, side)[0]
    overall = operand.global_scale.pointer() if operand.global_scale else None
    return [
        Matrix(
            scaling, count, k, rows, row_stride, _moved(data, at), _moved(scale, scale_at), overall and overall + group
        )
        for group, (count, at, scale_at) in enumerate(parts)
    ]


@triton.jit(do_not_specialize=["rows", "walk"], do_not_specialize_on_alignment=["scale", "global_scale"])
def _decode(
    data: tl.tensor,
    scale: tl.tensor,
    global_scale: tl.tensor,
    target: tl.tensor,
    element_table: tl.tensor,
    scale_table: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    row_stride: tl.tensor,
    walk: tl.tuple,
    packed: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    rows_shift, k_shift, row_step, block_step = walk
    across = tl.cdiv(k, tile_k)
    row = tl.program_id(0).to(tl.int64) // across * tile_rows + tl.arange(0, tile_rows)[:, None]
    column = tl.program_id(0) % across * tile_k + tl.arange(0, tile_k)[None, :]
    inside = (row < rows) & (column < k)
    if packed:
        code = (tl.load(data + row * row_stride + column // 2, inside, 0).to(tl.int32) >> (column % 2 * 4)) & 15
    else:
        code = tl.load(data + row * row_stride + column, inside, 0).to(tl.int32)
    block = (column >> k_shift).to(tl.int64)
    if scale_table is None:
        factor = tl.load(scale + (row >> rows_shift) * row_step + block * block_step, inside, 0.0).to(tl.float64)
    else:
        byte = tl.load(scale + swizzled_offset(row, block, row_step), inside, 0)
        factor = tl.load(scale_table + byte.to(tl.int32)).to(tl.float64)
    if global_scale is not None:
        factor *= tl.load(global_scale).to(tl.float64)
    values = tl.load(element_table + code).to(tl.float64) * factor
    if target.dtype.element_ty != tl.float64:
        values = values.to(tl.float32).to(target.dtype.element_ty)
    tl.store(target + row * k + column, values, inside)


@cache
def _table(dtype: np.dtype[Any], xp: Any, gpu: int | None) -> Any:
    """The value of every code of a type, kept once for each GPU."""
    codes = reference.pack(np.arange(16)) if dtype == E2M1_PAIR else np.arange(256, dtype=np.uint8).view(dtype)
    return xp.asarray(reference.element_values(codes).astype(FP32))


def _walk(matrix: Matrix) -> tuple[int, int, int, int]:
    """The shifts that turn a row and a column into block numbers, and the scales' strides along those."""
    scaling = matrix.scaling
    rows_shift, k_shift = ((size or 2**31).bit_length() - 1 for size in (scaling.block_rows, scaling.block_k))
    if scaling.swizzled:
        return rows_shift, k_shift, ceil_div(scaling.blocks(matrix.rows, matrix.k)[1], 4), 0
    next_block = (128 if scaling.type is ScalingType.BlockWise128x128 else 1, 0), (0, 1)
    row_step, block_step = (scaling.offset(*place, matrix.scale_rows, matrix.k) for place in next_block)
    return rows_shift, k_shift, row_step, block_step


def bind_decode(matrix: Matrix, target: Pointer, device: Device) -> Launch:
    """Write a matrix's real values densely at `target`: exactly as float64, or rounded to a narrower type."""
    swizzled, tile_rows = matrix.scaling.swizzled, 8 if device.capability else 128
    return device.bind(
        _decode,
        (ceil_div(matrix.rows, tile_rows) * ceil_div(matrix.k, _TILE_K),),
        matrix.data.pointer(np.uint8),
        matrix.scale.pointer(np.uint8 if swizzled else None),
        matrix.global_scale,
        target,
        pointer(_table(matrix.data.dtype, device.xp, matrix.data.gpu)),
        pointer(_table(matrix.scale.dtype, device.xp, matrix.data.gpu)) if swizzled else None,
        matrix.rows,
        matrix.k,
        matrix.row_stride,
        _walk(matrix),
        matrix.data.dtype == E2M1_PAIR,
        tile_rows,
        _TILE_K,
    )

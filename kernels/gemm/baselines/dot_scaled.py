"""A tiled product over Triton's `tl.dot_scaled`, which is native on Blackwell and emulated through bf16 before it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.problem import AnyProblem, Operand, Problem
from tilemark.kernels.gemm.recipes import E4M3, ceil_div, swizzled_offset
from tilemark.kernels.runtime.bridge import Pointer
from tilemark.kernels.runtime.device import Device


class Tiling(NamedTuple):
    """Tensor cores read the left operand from registers, where it is decoded, so `swapped` puts the weights there."""

    left: int
    right: int
    k: int
    warps: int
    stages: int
    swapped: bool


class Side(NamedTuple):
    data: Pointer
    scale_words: Pointer
    global_scale: Pointer | None
    row_stride: int


_GROUP_OF_TILES = tl.constexpr(8)
# The best tilings of a sweep on Hopper: by the largest M that they serve, for FP8 and for FP4.
_EMULATED = {
    16: (
        (Tiling(16, 32, 256, 4, 4, False), Tiling(32, 16, 512, 4, 3, True), Tiling(16, 16, 1024, 4, 3, True)),
        (Tiling(32, 16, 512, 4, 3, True), Tiling(64, 16, 256, 4, 4, True), Tiling(16, 16, 512, 2, 3, True)),
    ),
    128: (
        (Tiling(32, 64, 256, 4, 3, True), Tiling(128, 64, 128, 4, 3, True)),
        (Tiling(64, 128, 128, 4, 4, True), Tiling(128, 128, 128, 4, 3, True), Tiling(64, 32, 256, 4, 3, True)),
    ),
    math.inf: (
        (Tiling(256, 128, 128, 16, 3, False), Tiling(128, 128, 128, 8, 3, False)),
        (Tiling(128, 128, 128, 4, 3, False), Tiling(128, 256, 128, 8, 3, False)),
    ),
}
_NATIVE = (Tiling(128, 128, 128, 4, 4, False), Tiling(128, 256, 128, 8, 3, False), Tiling(128, 128, 256, 4, 3, True))


def _tilings(problem: AnyProblem, device: Device) -> Sequence[Tiling]:
    if device.capability >= 100:
        return _NATIVE
    return next(pair[problem.recipe.packed] for most, pair in _EMULATED.items() if problem.m <= most)


@triton.jit
def _tile(
    side: tl.tuple,
    row: tl.tensor,
    step: tl.tensor,
    k: tl.tensor,
    kind: tl.constexpr,
    block: tl.constexpr,
    tile_k: tl.constexpr,
) -> tl.tensor:
    """Return a tile's bytes and its scales. Four scales that follow each other along K are one word."""
    per_byte: tl.constexpr = 2 if kind == "e2m1" else 1
    column = step * (tile_k // per_byte) + tl.arange(0, tile_k // per_byte)
    inside = (column < tl.multiple_of(k // per_byte, 16))[None, :]
    data = tl.load(side.data + row[:, None].to(tl.int64) * side.row_stride + column[None, :], inside, 0)
    words_per_row = tl.cdiv(k, 4 * block)
    word = step * (tile_k // block // 4) + tl.arange(0, tile_k // block // 4)
    place = swizzled_offset(row[:, None], 0, words_per_row) // 4 + word[None, :] * 128
    words = tl.load(side.scale_words + place, (word < words_per_row)[None, :], 0)
    scales = tl.reshape((words[:, :, None] >> (8 * tl.arange(0, 4))).to(tl.uint8), (row.shape[0], tile_k // block))
    return data, scales.to(tl.float8e4nv, bitcast=True) if block == 16 else scales


@triton.jit(do_not_specialize=["left_rows", "right_rows"])
def product(
    left: tl.tuple,
    right: tl.tuple,
    out: tl.tensor,
    left_rows: tl.tensor,
    right_rows: tl.tensor,
    k: tl.tensor,
    out_stride: tl.tensor,
    kind: tl.constexpr,
    block: tl.constexpr,
    tile_left: tl.constexpr,
    tile_right: tl.constexpr,
    tile_k: tl.constexpr,
    swapped: tl.constexpr,
) -> None:
    down, across = tl.cdiv(left_rows, tile_left), tl.cdiv(right_rows, tile_right)
    i, j = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, down, across, _GROUP_OF_TILES)
    row, column = i * tile_left + tl.arange(0, tile_left), j * tile_right + tl.arange(0, tile_right)
    total = tl.zeros((tile_left, tile_right), tl.float32)
    for step in range(tl.cdiv(k, tile_k)):
        # Rows past the end repeat the last one, and are not stored.
        x, x_scales = _tile(left, tl.minimum(row, left_rows - 1), step, k, kind, block, tile_k)
        y, y_scales = _tile(right, tl.minimum(column, right_rows - 1), step, k, kind, block, tile_k)
        total = tl.dot_scaled(x, x_scales, kind, y.T, y_scales, kind, total, fast_math=True)
    if left.global_scale is not None:
        total *= tl.load(left.global_scale) * tl.load(right.global_scale)
    result = total.to(out.dtype.element_ty)
    # N is a multiple of 16, which lets the stores be wide.
    if swapped:
        inside = (row[:, None] < left_rows // 16 * 16) & (column[None, :] < right_rows)
        tl.store(out + row[:, None] + column[None, :].to(tl.int64) * out_stride, result, inside)
    else:
        inside = (row[:, None] < left_rows) & (column[None, :] < right_rows // 16 * 16)
        tl.store(out + row[:, None].to(tl.int64) * out_stride + column[None, :], result, inside)


def unmet(problem: AnyProblem, device: Device) -> str | None:
    recipe = problem.recipe
    if not recipe.a.swizzled:
        return "tl.dot_scaled takes MX and NVFP4 scales only"
    if not isinstance(problem, Problem) or problem.bias or 0 in (problem.m, problem.n, problem.k):
        return "the dot_scaled baseline takes a dense product that has no bias and is not empty"
    if not device.capability:
        return "Triton's interpreter has no tl.dot_scaled"
    needed = 100 if recipe.scale_type == E4M3 else 80 if recipe.packed else 89
    return f"tl.dot_scaled compiles {recipe.name} for sm_{needed} and later" if device.capability < needed else None


def _side(operand: Operand, row_axis: int) -> Side:
    overall = operand.global_scale.pointer() if operand.global_scale else None
    return Side(
        operand.data.pointer(np.uint8), operand.scale.pointer(np.uint32), overall, operand.data.strides[row_axis]
    )


def _plan(problem: AnyProblem, device: Device, tiling: Tiling) -> Prepared:
    sides = [(_side(problem.a, 0), problem.m), (_side(problem.b, 1), problem.n)]
    (left, left_rows), (right, right_rows) = reversed(sides) if tiling.swapped else sides
    launch = device.bind(
        product,
        (ceil_div(left_rows, tiling.left) * ceil_div(right_rows, tiling.right),),
        *(left, right, problem.out.pointer(), left_rows, right_rows, problem.k, problem.out.strides[0]),
        *("e2m1" if problem.recipe.packed else "e4m3", problem.recipe.a.block_k),
        *(tiling.left, tiling.right, tiling.k, tiling.swapped),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
    return Prepared("dot_scaled", (launch,))


def prepare(problem: AnyProblem, device: Device) -> Prepared:
    return _plan(problem, device, _tilings(problem, device)[0])


def settings(problems: Sequence[AnyProblem], device: Device) -> Iterator[list[Prepared]]:
    """Plans for problems of one form, once for each tiling that suits their M."""
    for tiling in _tilings(problems[0], device):
        yield [_plan(problem, device, tiling) for problem in problems]

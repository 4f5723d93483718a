"""What every recipe means, in plain NumPy. The GPU quantisers give the same bits.

Every matrix here is (rows, K): A as it is, and B transposed.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilemark.kernels.gemm.quantized import SMALLEST_NVFP4_SCALE, Quantized, allocate, largest_value, scaling_of
from tilemark.kernels.gemm.recipes import (
    E2M1_PAIR,
    E4M3,
    E8M0,
    FP32,
    Recipe,
    Scaling,
    ceil_div,
    round_up,
)

Values = NDArray[Any]
_E2M1 = np.dtype(ml_dtypes.float4_e2m1fn)


def pack(codes: Values) -> Values:
    """Put two 4-bit codes in each byte along the last axis, the even one in the low nibble."""
    return np.asarray(codes[..., 0::2] | codes[..., 1::2] << 4, np.uint8)


def unpack(packed: Values) -> Values:
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def swizzle(scales: Values) -> Values:
    """Store (rows, blocks) scales in the order SWIZZLE_32_4_4, padded with zero bytes."""
    rows, blocks = scales.shape
    padded = np.pad(scales.view(np.uint8), ((0, -rows % 128), (0, -blocks % 4)))
    tiles = padded.reshape(ceil_div(rows, 128), 4, 32, ceil_div(blocks, 4), 4)
    return tiles.transpose(0, 3, 2, 1, 4).ravel().view(scales.dtype)


def unswizzle(stored: Values, rows: int, blocks: int) -> Values:
    tiles = stored.reshape(ceil_div(rows, 128), ceil_div(blocks, 4), 32, 4, 4)
    return tiles.transpose(0, 3, 2, 1, 4).reshape(round_up(rows, 128), round_up(blocks, 4))[:rows, :blocks]


def encode(values: Values, element_type: np.dtype[Any]) -> Values:
    """Clamp to the type's range, then round to nearest, ties to even. FP4 comes back packed."""
    limit = largest_value(element_type)
    clamped = np.clip(values, -limit, limit)
    return pack(clamped.astype(_E2M1).view(np.uint8)) if element_type == E2M1_PAIR else clamped.astype(element_type)


def element_values(data: Values) -> Values:
    """The unscaled values of FP8 or packed FP4 elements."""
    return (unpack(data).view(_E2M1) if data.dtype == E2M1_PAIR else data).astype(np.float64)


def _block_maxima(values: Values, scaling: Scaling) -> Values:
    rows, k = values.shape
    across, along = scaling.blocks(rows, k)
    height, width = scaling.block_rows or rows, scaling.block_k or k
    padded = np.pad(np.abs(values), ((0, across * height - rows), (0, along * width - k)))
    maxima: Values = padded.reshape(across, height, along, width).max(axis=(1, 3), initial=0)
    return maxima


def _spread(per_block: Values, scaling: Scaling, rows: int, k: int) -> Values:
    """Give every element its block's entry."""
    return per_block[np.arange(rows)[:, None] // (scaling.block_rows or rows), np.arange(k) // (scaling.block_k or k)]


def _f32_scales(maxima: Values, limit: float) -> Values:
    scales = maxima / np.float32(limit)
    return np.where(np.isfinite(maxima), np.where(scales == 0, 1, scales), np.nan).astype(FP32)


def _e8m0_scales(maxima: Values, limit: float, rounding: str) -> Values:
    # frexp gives x = fraction * 2^exponent with the fraction in [0.5, 1).
    if rounding == "floor":
        basis = maxima
        exponent = np.frexp(maxima)[1] - np.frexp(limit)[1]
    else:
        basis = maxima / np.float32(limit)
        fraction, exponent = np.frexp(basis)
        exponent = exponent - (fraction == 0.5)
    biased = np.where(basis == 0, 0, np.clip(exponent, -127, 127) + 127)
    return np.where(np.isfinite(maxima), biased, 255).astype(np.uint8).view(E8M0)


def _quantize_matrix(
    values: Values, recipe: Recipe, scaling: Scaling, element_type: np.dtype[Any], rounding: str
) -> tuple[Values, Values, Values]:
    """Return the elements, the scales in the order in which they are stored, and the global scale."""
    limit, maxima = largest_value(element_type), _block_maxima(values, scaling)
    overall = _f32_scales(maxima.max(initial=0), limit * largest_value(E4M3)) if recipe.two_level else np.ones((), FP32)
    if recipe.scale_type == FP32:
        scales = _f32_scales(maxima, limit)
    elif recipe.scale_type == E8M0:
        scales = _e8m0_scales(maxima, limit, rounding)
    else:
        wanted = np.maximum(maxima / (np.float32(limit) * overall), np.float32(SMALLEST_NVFP4_SCALE))
        scales = np.where(np.isfinite(maxima * 0 + overall), encode(wanted, E4M3).astype(FP32), np.nan).astype(E4M3)
    # The product can underflow only in a tensor of subnormals.
    divisors = _spread(
        np.maximum(scales.astype(FP32) * overall, np.finfo(FP32).smallest_subnormal), scaling, *values.shape
    )
    data = encode(np.where(np.isnan(divisors), 0, values / divisors), element_type)
    if scaling.swizzled:
        return data, swizzle(scales), overall
    padded = np.pad(scales, ((0, 0), (0, -scales.shape[1] % 4))) if scaling.block_rows == 128 else scales.T
    return data, padded.ravel(), overall


def _memory(scale: Values, stacked: bool) -> Values:
    """A flat view of a scale array for each matrix that it serves, in the order of its memory."""
    ordered = scale if scale.flags.c_contiguous else scale.swapaxes(-1, -2)
    return ordered.reshape(len(scale), scale[0].size) if stacked else ordered.reshape(1, scale.size)


def _parts(
    shape: tuple[int, ...], scale: Values, scaling: Scaling, offs: Sequence[int] | None
) -> Iterator[tuple[Any, Values]]:
    """The index of each separately quantised matrix in an array of shape (..., rows, K), and its stored scales."""
    memory = _memory(scale, len(shape) == 3)
    if len(shape) == 3:
        yield from enumerate(memory)
    elif offs is None or not scaling.swizzled:
        yield slice(None), memory[0]
    else:
        rest = memory[0]
        for start, end in pairwise([0, *map(int, offs)]):
            stored, rest = np.split(rest, scaling.shape(end - start, shape[-1], "a"))
            yield slice(start, end), stored


def quantize(
    source: Values,
    recipe: Recipe,
    side: str = "a",
    *,
    rounding: str = "rceil",
    element_type: np.dtype[Any] | None = None,
    offs: Sequence[int] | None = None,
) -> Quantized:
    """Quantise a matrix, a stack of them, or a matrix whose rows the end offsets `offs` cut into groups."""
    scaling = scaling_of(recipe, side)
    element_type = recipe.operand_types[0][0] if element_type is None else np.dtype(element_type)

    def zero_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Values:
        return np.zeros(shape, f"u{dtype.itemsize}").view(dtype)

    result = allocate(zero_bytes, source.shape, recipe, side, element_type, None if offs is None else len(offs))
    data = result.data if side == "a" else result.data.swapaxes(-1, -2)
    for group, (part, stored) in enumerate(_parts(source.shape, result.scale, scaling, offs)):
        with np.errstate(all="ignore"):
            data[part], stored[:], overall = _quantize_matrix(
                source[part].astype(FP32), recipe, scaling, element_type, rounding
            )
        if recipe.two_level:
            result.global_scale[group] = overall
    return result


def decode(operand: Quantized, recipe: Recipe, side: str = "a", *, offs: Sequence[int] | None = None) -> Values:
    """The real values of an operand in host memory, exactly, as float64 of shape (..., rows, K)."""
    scaling = scaling_of(recipe, side)
    elements = element_values(operand.data if side == "a" else operand.data.swapaxes(-1, -2))
    values = np.zeros_like(elements)
    for group, (part, stored) in enumerate(_parts(elements.shape, operand.scale, scaling, offs)):
        rows, k = elements[part].shape
        where = scaling.offset(np.arange(rows)[:, None], np.arange(k) // (scaling.block_k or k), rows, k)
        overall = float(operand.global_scale.ravel()[group]) if recipe.two_level else 1.0
        values[part] = elements[part] * stored.astype(np.float64)[where] * overall
    return values

"""Triton device functions that read tiles of an operand, and decode the microscaled ones."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.gemm.arguments import Side
from tilemark.kernels.gemm.scales import decode_scale, scale_address
from tilemark.kernels.gemm.views import row_starts


@triton.jit
def load_codes(
    side: Side, rows: tl.tensor, first_k: tl.tensor, k_units: tl.tensor, FORMAT: tl.constexpr, BLOCK_K: tl.constexpr
) -> Any:
    """The stored bytes of `BLOCK_K` values of each row, zero past K."""
    offsets = first_k // BLOCK_K * (BLOCK_K // FORMAT.values_per_byte) + tl.arange(0, BLOCK_K // FORMAT.values_per_byte)
    inside = offsets < k_units // FORMAT.values_per_byte * 16
    return tl.load(row_starts(side, rows)[:, None] + offsets[None, :], inside[None, :], 0.0)


@triton.jit
def _e2m1(codes: tl.tensor, SHIFT: tl.constexpr) -> tl.tensor:
    """The nibble at bit `SHIFT`. Its sign at bit 31 and its magnitude at bit 22 make its value times 2^-126."""
    both_shifts: tl.constexpr = (1 << 28 | 1 << 22) >> SHIFT
    bits = (codes.to(tl.uint32) & 15 << SHIFT) * both_shifts & 0x81C00000
    return bits.to(tl.float32, bitcast=True) * 2.0**126


@triton.jit
def _load_elements(
    side: Side, rows: tl.tensor, first_k: tl.tensor, k_units: tl.tensor, FORMAT: tl.constexpr, BLOCK_K: tl.constexpr
) -> Any:
    """Unscaled fp32 values of a microscaled operand, shaped (row, scale block, value)."""
    codes = load_codes(side, rows, first_k, k_units, FORMAT, BLOCK_K)
    if FORMAT.values_per_byte == 2:
        values = tl.join(_e2m1(codes, 0), _e2m1(codes, 4))
    else:
        values = codes.to(tl.float16).to(tl.float32)
    return values.reshape(rows.shape[0], BLOCK_K // FORMAT.a.k, FORMAT.a.k)


@triton.jit
def load_scale_codes(
    side: Side, rows: tl.tensor, first_k: tl.tensor, k_units: tl.tensor, BLOCKS: tl.constexpr, BLOCK_K: tl.constexpr
) -> Any:
    """The scale bytes that go with `_load_elements`. The padding past K is not read: it may hold NaN."""
    blocks = first_k // BLOCK_K * (BLOCK_K // BLOCKS.k) + tl.arange(0, BLOCK_K // BLOCKS.k)[None, :]
    return tl.load(scale_address(side, rows[:, None], blocks, BLOCKS), blocks * (BLOCKS.k // 16) < k_units, 0)


@triton.jit
def load_decoded(
    side: Side, rows: tl.tensor, first_k: tl.tensor, k_units: tl.tensor, FORMAT: tl.constexpr, BLOCK_K: tl.constexpr
) -> Any:
    """A microscaled tile times its block scales. A product has at most six significant bits, so bf16 holds it."""
    scales = decode_scale(load_scale_codes(side, rows, first_k, k_units, FORMAT.a, BLOCK_K), FORMAT.a)
    values = _load_elements(side, rows, first_k, k_units, FORMAT, BLOCK_K) * scales[:, :, None]
    return values.to(tl.bfloat16).reshape(rows.shape[0], BLOCK_K)

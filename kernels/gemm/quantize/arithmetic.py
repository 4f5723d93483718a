"""The quantisers' arithmetic on the device. Every step gives the bits that IEEE f32 gives on the host.

A magnitude travels as the bits of its f32: these order as the numbers do, with infinity and then NaN on top.
"""

import triton
import triton.language as tl

from tilemark.kernels.gemm.quantized import SMALLEST_NVFP4_SCALE
from tilemark.kernels.runtime.bridge import capability

INFINITY_BITS = tl.constexpr(0x7F800000)
_NAN_BITS = tl.constexpr(0x7FC00000)
_SMALLEST_NVFP4_SCALE = tl.constexpr(SMALLEST_NVFP4_SCALE)
# Adding this rounds a small number to an integer, ties to even, and leaves that integer in the sum's low bits.
_ROUNDER = tl.constexpr(2.0**23)
_ROUNDER_BITS = tl.constexpr(0x4B000000)


@triton.jit
def as_bits(values: tl.tensor) -> tl.tensor:
    return values.to(tl.int32, bitcast=True)


@triton.jit
def as_float(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def magnitude(values: tl.tensor) -> tl.tensor:
    return as_bits(values) & 0x7FFFFFFF


@triton.jit
def _fused(left: tl.tensor, right: tl.tensor, addend: tl.tensor) -> tl.tensor:
    if capability() == 0:
        # The interpreter's own fma rounds the product.
        return (left.to(tl.float64) * right + addend).to(tl.float32)
    else:
        return tl.fma(left, right, addend)


@triton.jit
def divide(values: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """The correctly rounded quotient by a positive divisor that many values share, in four operations a value.

    One residual step after multiplying by the correctly rounded reciprocal is enough. Both sides are lifted when the
    divisor is so small that the residual would underflow. The signs are arranged so that -0.0 stays -0.0.
    """
    lift = tl.where(divisor < 2.0**-64, 2.0**64, 1.0)
    lifted = divisor * lift
    minus_reciprocal = tl.div_rn(tl.full(lifted.shape, -1.0, tl.float32), lifted)
    negated = values * -lift
    estimate = negated * minus_reciprocal
    return _fused(_fused(estimate, lifted, negated), minus_reciprocal, estimate)


@triton.jit
def f32_scale(largest: tl.tensor, limit: tl.constexpr) -> tl.tensor:
    scale = tl.div_rn(as_float(largest), tl.full(largest.shape, limit, tl.float32))
    return as_float(tl.where(largest < INFINITY_BITS, as_bits(tl.where(scale == 0, 1.0, scale)), _NAN_BITS))


@triton.jit
def e8m0_scale(largest: tl.tensor, limit: tl.constexpr, round_up: tl.constexpr) -> tl.tensor:
    """Return the scale's byte and the factor that undoes the scale."""
    limit_bits = as_bits(tl.full((), limit, tl.float32))
    if round_up:
        # The quotient by the limit passes a power of two just when the fraction passes the limit's. At 2^-127 the
        # quotient is subnormal, and one more value rounds down to it.
        excess = largest - limit_bits + (127 << 23)
        byte = tl.where(excess > 1, (excess + 0x7FFFFF) >> 23, 0)
    else:
        byte = tl.maximum((largest >> 23) - (limit_bits >> 23) + 127, 0)
    return tl.where(largest < INFINITY_BITS, byte, 255), as_float((254 - byte) << 23)


@triton.jit
def _round_fraction(bits: tl.tensor, kept: tl.constexpr) -> tl.tensor:
    """The exponent and the first `kept` fraction bits of a positive f32, rounded to nearest, ties to even."""
    dropped: tl.constexpr = 23 - kept
    return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped


@triton.jit
def nvfp4_scale(largest: tl.tensor, overall: tl.tensor) -> tl.tensor:
    """Return the e4m3 byte of a block's scale, what to divide its values by, and whether they are all finite."""
    wanted = divide(as_float(largest), 6.0 * overall)
    rounded = _round_fraction(as_bits(tl.minimum(tl.maximum(wanted, _SMALLEST_NVFP4_SCALE), 448.0)), 3)
    finite = tl.maximum(largest, magnitude(overall)) < INFINITY_BITS
    divisor = as_float(tl.maximum(as_bits(as_float(rounded << 20) * overall), 1))
    return tl.where(finite, rounded - ((127 - 7) << 3), 0x7F), divisor, finite


@triton.jit
def fp8_codes(values: tl.tensor, limit: tl.constexpr) -> tl.tensor:
    """The bytes of e4m3 or e5m2 values, which `limit` tells apart. They saturate."""
    if capability() >= 89:
        return values.to(tl.float8e4nv if limit == 448 else tl.float8e5).to(tl.uint8, bitcast=True)
    else:
        kept: tl.constexpr = 3 if limit == 448 else 2
        bias: tl.constexpr = 7 if limit == 448 else 15
        clamped = tl.minimum(tl.abs(values), limit)
        normal = _round_fraction(as_bits(clamped), kept) - ((127 - bias) << kept)
        subnormal = as_bits(clamped * 2.0 ** (bias - 1 + kept) + _ROUNDER) - _ROUNDER_BITS
        code = tl.where(clamped < 2.0 ** (1 - bias), subnormal, normal)
        return (code | ((as_bits(values) >> 24) & 0x80)).to(tl.uint8)


@triton.jit
def e2m1_words(values: tl.tensor) -> tl.tensor:
    """Pack the last axis, which holds eight values, into one word of e2m1 codes. They saturate."""
    # Against the magnitude, the code is the lowest of three straight lines, each of which is rounded only once.
    size = tl.minimum(tl.abs(values), 6.0)
    low = tl.minimum(as_bits(size * 2.0 + _ROUNDER), as_bits(size + (_ROUNDER + 2.0)))
    signed = tl.minimum(low, as_bits(size * 0.5 + (_ROUNDER + 4.0))) | ((as_bits(values) >> 28) & 8)
    # The rounder's bits are taken out once a word. From the third place on, they are shifted out.
    return tl.sum(signed << (4 * tl.arange(0, 8)), axis=-1) - (_ROUNDER_BITS * 0x11 % 2**32 - 2**32)

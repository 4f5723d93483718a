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
_TINY = tl.constexpr(2.0**-64)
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
def _larger(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def row_maxima(values: tl.tensor) -> tl.tensor:
    """The largest magnitude in each row, as a column."""
    if capability() == 0:
        # The interpreter runs a reduction of our own one element at a time.
        return tl.max(magnitude(values), 1, keep_dims=True)
    else:
        return as_bits(tl.reduce(tl.abs(values), 1, _larger, keep_dims=True))


@triton.jit
def _divide(values: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """The correctly rounded quotient by a divisor that many values share, in three operations a value.

    One residual step after multiplying by the correctly rounded reciprocal is enough, unless the residual underflows:
    under `_TINY`, callers lift both sides. The signs are arranged so that -0.0 stays -0.0.
    """
    reciprocal = tl.div_rn(tl.full(divisor.shape, 1.0, tl.float32), divisor)
    estimate = values * reciprocal
    return _fused(_fused(estimate, divisor, values * -1.0), reciprocal * -1.0, estimate)


@triton.jit
def divide(values: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    lift = tl.where(divisor < _TINY, 1 / _TINY, 1.0)
    return _divide(values * lift, divisor * lift)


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
def nvfp4_blocks(values: tl.tensor, largest: tl.tensor, overall: tl.tensor) -> tl.tensor:
    """Return the e4m3 byte of each block's scale, the values over their scales, and which blocks are finite."""
    wanted = divide(as_float(largest), 6.0 * overall)
    rounded = _round_fraction(as_bits(tl.minimum(tl.maximum(wanted, _SMALLEST_NVFP4_SCALE), 448.0)), 3)
    finite = tl.maximum(largest, magnitude(overall)) < INFINITY_BITS
    divisor = as_float(tl.maximum(as_bits(as_float(rounded << 20) * overall), 1))
    if overall * _SMALLEST_NVFP4_SCALE < _TINY:
        values, divisor = values * (1 / _TINY), divisor * (1 / _TINY)
    return tl.where(finite, rounded - ((127 - 7) << 3), 0x7F), _divide(values, divisor), finite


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
def _append_e2m1(word: tl.tensor, value: tl.tensor) -> tl.tensor:
    """Shift a value's sign and then its code into a word. The rounder's bits are added in too."""
    # Against the magnitude, the code is the lowest of three straight lines, each of which is rounded only once.
    size = tl.minimum(tl.abs(value), 6.0)
    low = tl.minimum(as_bits(size * 2.0 + _ROUNDER), as_bits(size + (_ROUNDER + 2.0)))
    code = tl.minimum(low, as_bits(size * 0.5 + (_ROUNDER + 4.0)))
    if capability() == 0:
        signed = 2 * word - (as_bits(value) >> 31)
    else:
        signed = tl.inline_asm_elementwise(
            "shf.l.wrap.b32 $0, $1, $2, 1;", "=r,r,r", [as_bits(value), word], tl.int32, True, 1
        )
    return 8 * signed + code


@triton.jit
def e2m1_words(values: tl.tensor) -> tl.tensor:
    """Pack each eight values of a row into one word of e2m1 codes, the first lowest. They saturate."""
    shape: tl.constexpr = (values.shape[0], values.shape[1] // 8)
    word = tl.zeros(shape, tl.int32)
    parities = tl.split(tl.reshape(values, (shape[0], shape[1], 2, 2, 2)))
    for place in tl.static_range(7, -1, -1):
        word = _append_e2m1(word, tl.split(tl.split(parities[place % 2])[place // 2 % 2])[place // 4])
    # Only the last two of the eight rounders have not been shifted out.
    return word - (_ROUNDER_BITS * 0x11 % 2**32 - 2**32)

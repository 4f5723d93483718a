"""Gluon device functions that decode 32-bit words of FP8 or FP4 into 16-bit tensor-core operands, in registers.

The PTX works on two 16-bit values at a time, which Triton's own conversions do not.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.scales import decode_scale


@gluon.constexpr_function
def _fp8_to_fp16(dtype: Any) -> str:
    convert = f"cvt.rn.f16x2.{'e5m2' if dtype.is_fp8e5() else 'e4m3'}x2"
    return f"{{ .reg .b16 low, high; mov.b32 {{low, high}}, $2; {convert} $0, low; {convert} $1, high; }}"


@gluon.jit
def _times(pairs: gl.tensor, factor: gl.tensor) -> Any:
    """Multiply two bf16 by two bf16, subnormals included. Adding -0.0 changes nothing, and sm_80 has no plain `mul`."""
    return gl.inline_asm_elementwise(
        "{ .reg .b32 zero; mov.b32 zero, 0x80008000; fma.rn.bf16x2 $0, $1, $2, zero; }",
        "=r,r,r",
        [pairs, factor],
        gl.uint32,
        True,
        1,
    )


@gluon.jit
def _twice_bf16(value: gl.tensor) -> Any:
    """An fp32 value that bf16 holds exactly, in both halves of a word."""
    bits = value.to(gl.uint32, bitcast=True)
    return gl.inline_asm_elementwise("prmt.b32 $0, $1, $1, 0x3232;", "=r,r", [bits], gl.uint32, True, 1)


@gluon.jit
def _fp16_to_bf16(pairs: gl.tensor) -> Any:
    return gl.inline_asm_elementwise(
        "{ .reg .b16 a, b; .reg .f32 x, y; mov.b32 {a, b}, $1; cvt.f32.f16 x, a; cvt.f32.f16 y, b;"
        " cvt.rn.bf16x2.f32 $0, y, x; }",
        "=r,r",
        [pairs],
        gl.uint32,
        True,
        1,
    )


@gluon.jit
def _e2m1_pairs(words: gl.tensor) -> Any:
    """Four pairs of bf16 from each word, each its value times 2^-126.

    That is the code with its sign at bit 15 and its magnitude at bits 6 to 8. One multiplication makes both shifts.
    """
    upper = words >> 8
    first = gl.join((words & 0x000F000F) * 0x1040, (words & 0x00F000F0) * 0x0104)
    second = gl.join((upper & 0x000F000F) * 0x1040, (upper & 0x00F000F0) * 0x0104)
    return gl.join(first, second) & 0x81C081C0


@gluon.jit
def _spread(scales: gl.tensor, pairs: gl.tensor) -> Any:
    """Give each of a block's pairs the block's scale."""
    return gl.convert_layout(scales, gl.SliceLayout(3, pairs.type.layout), assert_trivial=True)[:, :, :, None]


@gluon.jit
def unpack_words(words: gl.tensor, scales: gl.tensor, DTYPE: gl.constexpr, BLOCKS: gl.constexpr) -> Any:
    """Decode (warp, row, word) into (warp, row, value), in the order along K that needs no exchange between threads.

    A thread holds four words in a row, and the four threads of a quad hold sixteen. `scales` has the microscale bytes
    of each four words. The result is bf16 with the microscales applied, or fp16 if there are none.
    """
    warps: gl.constexpr = words.shape[0]
    rows: gl.constexpr = words.shape[1]
    pieces: gl.constexpr = words.shape[2] // 4
    if DTYPE.is_fp8():
        low, high = gl.inline_asm_elementwise(_fp8_to_fp16(DTYPE), "=r,=r,r", [words], (gl.uint32, gl.uint32), True, 1)
        pairs = gl.join(low, high).reshape(warps, rows, pieces, 8)
        if BLOCKS.swizzled:
            pairs = _times(_fp16_to_bf16(pairs), _spread(_twice_bf16(decode_scale(scales, BLOCKS)), pairs))
    elif BLOCKS.e8m0:
        pairs = _e2m1_pairs(words).reshape(warps, rows, pieces, 16)
        pairs = _times(_times(pairs, 0x7E807E80), _spread(_twice_bf16(decode_scale(scales, BLOCKS)), pairs))
    else:
        # A scale times 2^126 would overflow bf16, so these values stay 2^-8 too small: see `shortfall`.
        factors = decode_scale(gl.join(scales & 0xFF, scales >> 8), BLOCKS).reshape(warps, rows, 2 * pieces) * 2.0**118
        pairs = _e2m1_pairs(words).reshape(warps, rows, 2 * pieces, 8)
        pairs = _times(pairs, _spread(_twice_bf16(factors), pairs))
    per_piece: gl.constexpr = 8 if DTYPE.is_fp8() else 16
    pairs = pairs.reshape(warps, rows, pieces // 4, 4, per_piece).permute(0, 1, 2, 4, 3)
    even, odd = gl.inline_asm_elementwise("mov.b32 {$0, $1}, $2;", "=h,=h,r", [pairs], (gl.uint16, gl.uint16), True, 1)
    values = gl.join(even, odd).to(gl.bfloat16 if BLOCKS.swizzled else gl.float16, bitcast=True)
    return values.reshape(warps, rows, 2 * pieces * per_piece)


@gluon.constexpr_function
def shortfall(blocks: Any) -> float:
    """What to multiply a product by, for each operand that `unpack_words` decoded."""
    return 2.0**8 if blocks.swizzled and not blocks.e8m0 else 1.0

"""Gluon device functions that decode 32-bit words of FP8 or FP4 into 16-bit tensor-core operands, in registers.

The PTX works on two 16-bit values at a time, which Triton's own conversions do not.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Side
from tilemark.kernels.gemm.scales import FIRST_WITH_FP8, decode_e4m3, decode_scale, scale_address
from tilemark.kernels.gemm.views import row_starts
from tilemark.kernels.runtime.bridge import capability


@gluon.jit
def indices(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr) -> Any:
    """The three coordinates of a tensor that has a matrix for each warp."""
    warps = gl.arange(0, gl.num_warps(), gl.SliceLayout(1, gl.SliceLayout(2, LAYOUT)))[:, None][:, :, None]
    rows = gl.arange(0, ROWS, gl.SliceLayout(0, gl.SliceLayout(2, LAYOUT)))[None, :][:, :, None]
    columns = gl.arange(0, COLUMNS, gl.SliceLayout(0, gl.SliceLayout(1, LAYOUT)))[None, :][:, None, :]
    return warps, rows, columns


@gluon.constexpr_function
def _runs_layout(run: int, warps: int) -> Any:
    return gl.BlockedLayout([1, 1, run], [1, 8, 4], [warps, 1, 1], [2, 1, 0])


@gluon.jit
def load_words(
    side: Side,
    first_row: gl.tensor,
    step: gl.tensor,
    end: gl.tensor,
    ROWS: gl.constexpr,
    WORDS: gl.constexpr,
    RUN: gl.constexpr,
    BLOCKS: gl.constexpr,
) -> Any:
    """Load what `unpack_words` takes. Warp w gets step `step + w`, of `WORDS` words a row; `end` counts 16 bytes."""
    warps, rows, word = indices(ROWS, WORDS, _runs_layout(RUN, gl.num_warps()))
    word += (step + warps) * WORDS
    starts = row_starts(side, first_row + rows).to(gl.pointer_type(gl.uint32))
    words = gl.load(gl.multiple_of(starts, [16, 16, 16]) + word, word < 4 * end, 0)
    if BLOCKS.swizzled:
        warps, rows, run = indices(ROWS, WORDS // RUN, _runs_layout(1, gl.num_warps()))
        word = (step + warps) * WORDS + run * RUN
        per_word: gl.constexpr = 4 if side.data.dtype.element_ty.is_fp8() else 8
        address = scale_address(side, first_row + rows, word * per_word // BLOCKS.k, BLOCKS)
        if BLOCKS.k == 16:
            address = address.to(gl.pointer_type(gl.uint16))
        scales = gl.load(address, word < 4 * end, 0).to(gl.uint32)
    else:
        scales = 0
    return words, scales


@gluon.constexpr_function
def _fp8_to_fp16(dtype: Any) -> str:
    convert = f"cvt.rn.f16x2.{'e5m2' if dtype.is_fp8e5() else 'e4m3'}x2"
    return f"{{ .reg .b16 low, high; mov.b32 {{low, high}}, $2; {convert} $0, low; {convert} $1, high; }}"


@gluon.jit
def _times_bf16(pairs: gl.tensor, factor: gl.tensor) -> Any:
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
def _times_fp16(pairs: gl.tensor, factor: gl.tensor) -> Any:
    return gl.inline_asm_elementwise("mul.rn.f16x2 $0, $1, $2;", "=r,r,r", [pairs, factor], gl.uint32, True, 1)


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
def _e2m1_bf16_pairs(words: gl.tensor) -> Any:
    """Four pairs of bf16 from each word, each its value times 2^-126.

    That is the code with its sign at bit 15 and its magnitude at bits 6 to 8. One multiplication makes both shifts.
    """
    upper = words >> 8
    first = gl.join((words & 0x000F000F) * 0x1040, (words & 0x00F000F0) * 0x0104)
    second = gl.join((upper & 0x000F000F) * 0x1040, (upper & 0x00F000F0) * 0x0104)
    return gl.join(first, second) & 0x81C081C0


@gluon.jit
def _e2m1_fp16_pairs(words: gl.tensor) -> Any:
    """Four pairs of fp16 from each word, each its value times 2^-14: the sign at bit 15, the magnitude at bits 9 to 11.

    Both lie in one byte, so four codes are put in order at once.
    """
    merge: gl.constexpr = "lop3.b32 $0, $1, $2, 0x80808080, 0xE4;"
    odd = gl.inline_asm_elementwise(merge, "=r,r,r", [words, words >> 3], gl.uint32, True, 1)
    even = gl.inline_asm_elementwise(merge, "=r,r,r", [words << 4, words << 1], gl.uint32, True, 1)
    return gl.join(gl.join(even << 8, even), gl.join(odd << 8, odd)) & 0x8E008E00


@gluon.jit
def _nvfp4_factors(scales: gl.tensor) -> Any:
    """Each of two e4m3 scales times 2^7, the most that fp16 holds, in both halves of a word."""
    if capability() >= FIRST_WITH_FP8:
        both, _ = gl.inline_asm_elementwise(
            _fp8_to_fp16(gl.float8e4nv), "=r,=r,r", [scales], (gl.uint32, gl.uint32), True, 1
        )
    else:
        low, high = decode_e4m3(scales & 0xFF).to(gl.float16), decode_e4m3(scales >> 8).to(gl.float16)
        both = gl.inline_asm_elementwise("mov.b32 $0, {$1, $2};", "=r,h,h", [low, high], gl.uint32, True, 1)
    first, second = gl.inline_asm_elementwise(
        "{ .reg .b16 a, b; mov.b32 {a, b}, $2; mov.b32 $0, {a, a}; mov.b32 $1, {b, b}; }",
        "=r,=r,r",
        [_times_fp16(both, 0x58005800)],
        (gl.uint32, gl.uint32),
        True,
        1,
    )
    return gl.join(first, second)


@gluon.jit
def _spread(scales: gl.tensor, pairs: gl.tensor) -> Any:
    """Give each of a block's pairs the block's scale."""
    return gl.convert_layout(scales, gl.SliceLayout(3, pairs.type.layout), assert_trivial=True)[:, :, :, None]


@gluon.jit
def unpack_words(
    words: gl.tensor, scales: gl.tensor, DTYPE: gl.constexpr, BLOCKS: gl.constexpr, MODEST: gl.constexpr = False
) -> Any:
    """Decode (warp, row, word) into (warp, row, value), in the order along K that needs no exchange between threads.

    A thread holds runs of four words of a row (or eight, of MXFP8), and a quad's runs are neighbours. `scales` has each
    run's microscale bytes. The result has them applied, and is bf16 if they are e8m0 and otherwise fp16.

    `MODEST` saves MXFP4 one of its two multiplications, but a block with a scale above 2^6 becomes infinity or NaN.
    """
    warps: gl.constexpr = words.shape[0]
    rows: gl.constexpr = words.shape[1]
    runs: gl.constexpr = scales.shape[2] if BLOCKS.swizzled else words.shape[2] // 4
    per_run: gl.constexpr = words.shape[2] // runs * (2 if DTYPE.is_fp8() else 4)
    if DTYPE.is_fp8():
        low, high = gl.inline_asm_elementwise(_fp8_to_fp16(DTYPE), "=r,=r,r", [words], (gl.uint32, gl.uint32), True, 1)
        pairs = gl.join(low, high).reshape(warps, rows, runs, per_run)
        if BLOCKS.swizzled:
            pairs = _times_bf16(_fp16_to_bf16(pairs), _spread(_twice_bf16(decode_scale(scales, BLOCKS)), pairs))
    elif BLOCKS.e8m0:
        pairs = _e2m1_bf16_pairs(words).reshape(warps, rows, runs, per_run)
        if MODEST:
            # The scale times 2^121. These values stay 2^5 too small, which bf16's subnormals still hold.
            factors = (gl.minimum(scales, 134) + 121) * 0x00800080
        else:
            pairs, factors = _times_bf16(pairs, 0x7E807E80), _twice_bf16(decode_scale(scales, BLOCKS))
        pairs = _times_bf16(pairs, _spread(factors, pairs))
    else:
        # These values stay 2^7 too small, which loses no bit: see `shortfall`.
        pairs = _e2m1_fp16_pairs(words).reshape(warps, rows, 2 * runs, 8)
        pairs = _times_fp16(pairs, _spread(_nvfp4_factors(scales).reshape(warps, rows, 2 * runs), pairs))
    pairs = pairs.reshape(warps, rows, runs // 4, 4, per_run).permute(0, 1, 2, 4, 3)
    even, odd = gl.inline_asm_elementwise("mov.b32 {$0, $1}, $2;", "=h,=h,r", [pairs], (gl.uint16, gl.uint16), True, 1)
    values = gl.join(even, odd).to(gl.bfloat16 if BLOCKS.e8m0 else gl.float16, bitcast=True)
    return values.reshape(warps, rows, 2 * runs * per_run)


@gluon.constexpr_function
def shortfall(blocks: Any, modest: bool = False) -> float:
    """What to multiply a product by, for each operand that `unpack_words` decoded."""
    return 2.0**5 if modest else 2.0**7 if blocks.swizzled and not blocks.e8m0 else 1.0

"""Device functions that find and decode scales. They name no layout, so Triton and Gluon kernels share them."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.gemm.arguments import Side
from tilemark.kernels.gemm.recipes import swizzled_offset
from tilemark.kernels.runtime.bridge import capability

FIRST_WITH_FP8 = tl.constexpr(89)


@triton.jit
def scale_address(side: Side, rows: tl.tensor, block: tl.tensor, BLOCKS: tl.constexpr) -> Any:
    """Where the scales of rows' `block`-th blocks along K are. A row past the end gets a readable address."""
    if BLOCKS.swizzled:
        offset = swizzled_offset(tl.minimum(rows, (side.rows - 1) | 127), block, side.scale_pitch)
    elif BLOCKS.rows == 128:
        offset = tl.minimum(rows, side.rows - 1) // 128 * side.scale_pitch + block
    else:
        offset = block * side.scale_pitch + tl.minimum(rows, side.rows - 1)
    return side.scale + offset


@triton.jit
def decode_e4m3(code: tl.tensor) -> tl.tensor:
    """The fp32 value of an e4m3 byte."""
    if capability() == 0 or capability() >= FIRST_WITH_FP8:
        value = code.to(tl.uint8).to(tl.float8e4nv, bitcast=True).to(tl.float16).to(tl.float32)
    else:
        bits = code.to(tl.int32)
        value = ((bits & 0x80) << 24 | (bits & 0x7F) << 20).to(tl.float32, bitcast=True) * 2.0**120
        value = tl.where(bits & 0x7F == 0x7F, float("nan"), value)
    return value


@triton.jit
def decode_scale(code: tl.tensor, BLOCKS: tl.constexpr) -> tl.tensor:
    """The fp32 value of a microscale's byte."""
    if BLOCKS.e8m0:
        # Byte 0 is a subnormal in fp32. Byte 255 lands on infinity, which the product with zero turns into NaN.
        power = tl.maximum(code.to(tl.int32) << 23, 0x00400000).to(tl.float32, bitcast=True)
        value = tl.fma(power, 0.0, power)
    else:
        value = decode_e4m3(code)
    return value


@triton.jit
def output_scale(side: Side, rows: tl.tensor, BLOCKS: tl.constexpr, TWO_LEVEL: tl.constexpr) -> Any:
    """The part of a side's scaling that is constant along K: a vector if the scales are rowwise, else a scalar.

    The loads are volatile so that the assembler leaves them ahead of the main loop.
    """
    if BLOCKS.k == 0 and BLOCKS.rows == 1:
        scale = tl.load(scale_address(side, rows, 0, BLOCKS), volatile=True)
    elif BLOCKS.k == 0:
        scale = tl.load(side.scale, volatile=True)
    elif TWO_LEVEL:
        scale = tl.load(side.global_scale, volatile=True)
    else:
        scale = 1.0
    return scale

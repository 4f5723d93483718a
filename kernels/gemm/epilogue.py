"""Device functions that turn an fp32 accumulator into output. They name no layout, so all kernels share them.

`rows` and `columns` broadcast against the accumulator, which may therefore hold a tile or its transpose.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.scales import output_scale
from tilemark.kernels.gemm.views import lines


@triton.jit
def load_factors(call: Call, rows: tl.tensor, columns: tl.tensor, FORMAT: tl.constexpr) -> Any:
    """A's scale, B's scale and the bias. Load them before the main loop, so that it hides their latency."""
    if FORMAT.bias:
        bias = tl.load(call.bias + tl.minimum(columns, call.b.rows - 1), volatile=True).to(tl.float32)
    else:
        bias = 0.0
    scale_a = output_scale(call.a, rows, FORMAT.a, FORMAT.two_level)
    scale_b = output_scale(call.b, columns, FORMAT.b, FORMAT.two_level)
    if FORMAT.split != "":
        # The scales of an empty group, or past the last one, may be anything.
        scale_a, scale_b = tl.where(call.k_units > 0, scale_a, 0.0), tl.where(call.k_units > 0, scale_b, 0.0)
    return scale_a, scale_b, bias


@triton.jit
def apply_factors(accumulator: tl.tensor, factors: tl.tuple, FORMAT: tl.constexpr) -> Any:
    """The tile's values, still in fp32."""
    values = accumulator * (factors[0] * factors[1])
    if FORMAT.bias:
        values += factors[2]
    return values


@triton.jit
def store_tile(values: tl.tensor, call: Call, rows: tl.tensor, columns: tl.tensor, wanted: tl.tensor = True) -> None:
    """Round to the output's type and store what lies inside the product and is `wanted`."""
    dtype: tl.constexpr = call.out.dtype.element_ty
    # N is a multiple of 8 in every group; saying so lets whole vectors share one mask.
    inside = (rows < call.a.rows) & (columns < call.b.rows // 8 * 8) & wanted
    tl.store(call.out + lines(call.out, rows, call.out_pitch) + columns, values.to(dtype), inside)

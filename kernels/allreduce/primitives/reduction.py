"""The arithmetic: always in fp32, and in the order given, so that equal inputs give equal bits on every rank."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import Call

OPS = ("sum", "avg", "min", "max")
SUM, AVG, MIN, MAX = (tl.constexpr(index) for index in range(len(OPS)))


@triton.jit
def combine(call: Call, values: tl.tuple) -> Any:
    """Reduce a tuple of tensors to one of fp32. A NaN anywhere gives NaN, for min and max too."""
    total = values[0].to(tl.float32)
    if call.op <= AVG:
        for index in tl.static_range(1, len(values)):
            total += values[index].to(tl.float32)
    elif call.op == MIN:
        for index in tl.static_range(1, len(values)):
            total = tl.minimum(total, values[index].to(tl.float32), propagate_nan=tl.PropagateNan.ALL)
    else:
        for index in tl.static_range(1, len(values)):
            total = tl.maximum(total, values[index].to(tl.float32), propagate_nan=tl.PropagateNan.ALL)
    return total


@triton.jit
def finish(call: Call, total: tl.tensor) -> Any:
    """Turn the reduction over all ranks into the result, with one rounding to the target's type."""
    if call.op == AVG:
        total = tl.div_rn(total, tl.cast(call.contributors, tl.float32))
    return total.to(call.target.peers.local.dtype.element_ty)

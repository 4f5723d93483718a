"""NVLS: the switch reduces a load from every rank, and copies a store to every rank."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import Call, View
from tilemark.kernels.allreduce.primitives.reduction import AVG, SUM
from tilemark.kernels.allreduce.primitives.words import from_words, store_words, to_words


@triton.jit
def is_aligned(call: Call, view: View) -> Any:
    """Whether every full unit of a view is 16 contiguous, aligned bytes, as `multimem` needs."""
    first = (view.peers.multicast[0] + view.offset).to(tl.int64)
    return (first % 16 == 0) & (view.row_stride % call.lanes.shape[0] == 0) & (view.column_stride == 1)


@triton.jit
def can_reduce(call: Call) -> Any:
    """The switch rounds its sum to the element type, and does not keep NaN in min and max."""
    if call.lanes.shape[0] == 4:
        supported = call.op <= AVG
    else:
        supported = call.op == SUM
    return supported & is_aligned(call, call.source)


@triton.constexpr_function
def _sum_ptx(dtype: tl.dtype) -> str:
    form = "v4.f32" if dtype.is_fp32() else "acc::f32.v4.f16x2" if dtype.is_fp16() else "acc::f32.v4.bf16x2"
    return (
        "{ .reg .pred wanted; setp.ne.b32 wanted, $5, 0;"
        f" @wanted multimem.ld_reduce.relaxed.sys.global.add.{form} {{$0, $1, $2, $3}}, [$4]; }}"
    )


@triton.jit
def load_sum(pointers: tl.tensor, mask: tl.tensor, lanes: tl.tensor) -> Any:
    """Return the sum over all ranks of the units at these multicast addresses, in fp32."""
    dtype: tl.constexpr = pointers.dtype.element_ty
    words = tl.inline_asm_elementwise(
        _sum_ptx(dtype),
        "=r,=r,=r,=r,l,r",
        [pointers.to(tl.int64), mask.to(tl.int32)],
        (tl.uint32, tl.uint32, tl.uint32, tl.uint32),
        is_pure=False,
        pack=1,
    )
    return from_words(words, lanes, dtype).to(tl.float32)


@triton.jit
def store_everywhere(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    store_words(pointers, to_words(values), mask, multicast=True)


@triton.jit
def fence_aliases(call: Call) -> None:
    """A multicast address and a peer address name the same memory, and only this fence orders the two."""
    if len(call.team.workspace.multicast + call.source.peers.multicast + call.target.peers.multicast) > 0:
        tl.inline_asm_elementwise("fence.proxy.alias; mov.b32 $0, 0;", "=r", [], tl.int32, is_pure=False, pack=1)

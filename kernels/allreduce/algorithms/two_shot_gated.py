"""Two-shot push in three launches: a barrier, a block for each span, and a barrier. Both arrays are symmetric.

No block of the middle launch waits for a peer, so there may be any number of them. The GPU hands them out in the order
of their addresses as SMs come free, which keeps memory busier than a fixed share for each block does.
"""

import triton
import triton.language as tl

from tilemark.kernels.allreduce.algorithms.two_shot_push import reduce_piece
from tilemark.kernels.allreduce.primitives.barrier import barrier, next_epoch
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, sweep
from tilemark.kernels.runtime.overlap import follow_previous_kernel


@triton.jit
def gate(call: Call) -> None:
    follow_previous_kernel()
    barrier(call, next_epoch(call))


@triton.jit
def _reduce_stretch(call: Call, span: Span, _: tl.tensor) -> None:
    """A rank's pieces adjoin. Ranks drift apart, so pieces that alternated would use each page of DRAM in parts."""
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    spans = tl.cdiv(call.rows * span.units_per_row, ranks * call.units.shape[0])
    packed = Span(span.index, span.turn, span.first_unit // ranks, span.units_per_row, span.first_column, span.lanes)
    reduce_piece(call, cut(call, packed, call.team.rank * spans))


@triton.jit
def run(call: Call) -> None:
    follow_previous_kernel()
    sweep(_reduce_stretch, call, 0, len(call.team.workspace.ranks))

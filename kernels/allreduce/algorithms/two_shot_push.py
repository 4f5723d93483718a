"""Two-shot push: each rank reduces its share of every source and writes it to every target. Both are symmetric."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import fenced_sweep, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Piece, Span, cut
from tilemark.kernels.allreduce.primitives.reduction import finish
from tilemark.kernels.allreduce.primitives.transfer import pull, push


@triton.jit
def reduce_piece(call: Call, piece: Piece) -> None:
    push(call, piece, finish(call, pull(call, piece)))


@triton.jit
def reduce_share(call: Call, span: Span, epoch: tl.tensor) -> None:
    reduce_piece(call, cut(call, span, call.team.rank))


@triton.jit
def start(call: Call) -> Any:
    return fenced_sweep(reduce_share, call, len(call.team.workspace.ranks))


wait = wait_for

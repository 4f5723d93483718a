"""Broadcast: each rank fetches its share of the root's source and writes it to every target. Both are symmetric."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import fenced_sweep, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, pick
from tilemark.kernels.allreduce.primitives.transfer import load_from, push


@triton.jit
def _spread_share(call: Call, span: Span, epoch: tl.tensor) -> None:
    piece = cut(call, span, call.team.rank)
    push(call, piece, load_from(pick(call.source.peers.ranks, call.root), call.source, piece))


@triton.jit
def start(call: Call) -> Any:
    return fenced_sweep(_spread_share, call, len(call.team.workspace.ranks))


wait = wait_for

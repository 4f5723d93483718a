"""Two-shot pull: each rank reduces its share of every source, then fetches the other shares. Both are symmetric."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import barrier, fenced_sweep, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut, others_piece, sweep
from tilemark.kernels.allreduce.primitives.reduction import finish
from tilemark.kernels.allreduce.primitives.transfer import load_from, pull, store


@triton.jit
def _reduce_share(call: Call, span: Span, epoch: tl.tensor) -> None:
    piece = cut(call, span, call.team.rank)
    store(call, piece, finish(call, pull(call, piece)))


@triton.jit
def _fetch_shares(call: Call, span: Span, epoch: tl.tensor) -> None:
    targets = call.target.peers.ranks
    shares: tl.tuple = ()
    for rank in tl.static_range(len(targets)):
        shares = shares + (load_from(targets[rank], call.target, others_piece(call, span, rank)),)
    for rank in tl.static_range(len(targets)):
        store(call, others_piece(call, span, rank), shares[rank])


@triton.jit
def start(call: Call) -> Any:
    return fenced_sweep(_reduce_share, call, len(call.team.workspace.ranks))


@triton.jit
def wait(call: Call, ticket: tl.tensor) -> None:
    wait_for(call, ticket)
    sweep(_fetch_shares, call, ticket, len(call.team.workspace.ranks))
    # A rank may reuse its target only when no peer is still fetching from it.
    barrier(call, ticket + 1)

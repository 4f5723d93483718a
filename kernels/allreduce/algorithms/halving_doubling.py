"""Recursive halving, then doubling: about 2 log2(n) steps, each with one partner. Any memory will do.

The core is the largest power of two of the ranks. A rank beyond it lends its values to a partner in the core, and
fetches the result at the end. Partial results stay in fp32, in the first half of the relay; results go in the second.
A half is refilled only after meeting, in the other phase, every partner that read it.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import fenced_sweep, signal, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut
from tilemark.kernels.allreduce.primitives.reduction import combine, finish
from tilemark.kernels.allreduce.primitives.transfer import get, load, put, store, workspace_of
from tilemark.kernels.runtime.workspace import RELAY, RELAY_HALF

_RESULTS = tl.constexpr(RELAY.value + RELAY_HALF.value)


@triton.constexpr_function
def levels(ranks: int) -> int:
    return ranks.bit_length() - 1


@triton.jit
def _meet(call: Call, epoch: tl.tensor, partner: tl.tensor) -> Any:
    signal(call, epoch, partner)
    wait_for(call, epoch, partner)
    return workspace_of(call, partner)


@triton.jit
def _absorb(call: Call, span: Span, theirs: tl.tensor, first: tl.tensor, count: tl.tensor) -> None:
    """Add a partner's partial results for some pieces to this rank's."""
    local = call.team.workspace.local
    for index in range(first, first + count):
        piece = cut(call, span, index)
        pair = (get(call, local, RELAY, index, piece, tl.float32), get(call, theirs, RELAY, index, piece, tl.float32))
        put(call, local, RELAY, index, piece, combine(call, pair))


@triton.jit
def _fetch(call: Call, span: Span, theirs: tl.tensor, first: tl.tensor, count: tl.tensor) -> None:
    """Take a partner's results for some pieces, and keep them for later partners."""
    for index in range(first, first + count):
        piece = cut(call, span, index)
        result = get(call, theirs, _RESULTS, index, piece, call.target.peers.local.dtype.element_ty)
        put(call, call.team.workspace.local, _RESULTS, index, piece, result)
        store(call, piece, result)


@triton.jit
def _in_core(call: Call, span: Span, epoch: tl.tensor, steps: tl.constexpr) -> None:
    rank, local = call.team.rank, call.team.workspace.local
    for step in range(steps):
        distance = (1 << steps) >> (step + 1)
        _absorb(call, span, _meet(call, epoch + step, rank ^ distance), rank & -distance, distance)
    tl.debug_barrier()
    piece = cut(call, span, rank)
    result = finish(call, get(call, local, RELAY, rank, piece, tl.float32))
    put(call, local, _RESULTS, rank, piece, result)
    store(call, piece, result)
    for step in range(steps):
        distance = 1 << step
        partner = rank ^ distance
        _fetch(call, span, _meet(call, epoch + steps + step, partner), partner & -distance, distance)


@triton.jit
def _exchange(call: Call, span: Span, first_epoch: tl.tensor) -> None:
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    steps: tl.constexpr = levels(ranks)
    core: tl.constexpr = 1 << steps
    rank, epoch = call.team.rank, first_epoch + 1 + (2 * steps + 2) * span.turn
    # A slot's readers and writers may be different threads of the block.
    tl.debug_barrier()
    for index in range(core):
        piece = cut(call, span, index)
        put(call, call.team.workspace.local, RELAY, index, piece, load(call, piece).to(tl.float32))
    if (rank ^ core) < ranks:
        theirs = _meet(call, epoch, rank ^ core)
        if rank < core:
            _absorb(call, span, theirs, 0, core)
    if rank < core:
        _in_core(call, span, epoch + 1, steps)
    if (rank ^ core) < ranks:
        theirs = _meet(call, epoch + 2 * steps + 1, rank ^ core)
        if rank >= core:
            _fetch(call, span, theirs, 0, core)


@triton.jit
def start(call: Call) -> Any:
    steps: tl.constexpr = levels(len(call.team.workspace.ranks))
    return fenced_sweep(_exchange, call, 1 << steps, 2 * steps + 2)


wait = wait_for

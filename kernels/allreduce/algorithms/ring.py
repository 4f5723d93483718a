"""Ring: partial results travel from neighbour to neighbour in fp32, and finished ones follow. Any memory will do.

Each block runs its own ring over one span after another, so the links stay busy while other blocks wait. Every hop
has a slot of its own, and a result that has been round the ring proves that the slots before it have been read.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import fenced_sweep, signal, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, Span, cut
from tilemark.kernels.allreduce.primitives.reduction import combine, finish
from tilemark.kernels.allreduce.primitives.transfer import get, load, put, store, workspace_of
from tilemark.kernels.runtime.workspace import RELAY, RELAY_HALF


@triton.jit
def _pass_on(
    call: Call, span: Span, epoch: tl.tensor, region: tl.constexpr, hop: tl.tensor, index: tl.tensor, values: tl.tensor
) -> Any:
    """Send piece `index` to the right. Return the piece before it, and the values that came from the left."""
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    right, left = (call.team.rank + 1) % ranks, (call.team.rank + ranks - 1) % ranks
    put(call, workspace_of(call, right), region, hop, cut(call, span, (index + ranks) % ranks), values)
    signal(call, epoch + hop, right)
    wait_for(call, epoch + hop, left)
    piece = cut(call, span, (index + ranks - 1) % ranks)
    return piece, get(call, call.team.workspace.local, region, hop, piece, values.dtype)


@triton.jit
def _go_round(call: Call, span: Span, first_epoch: tl.tensor) -> None:
    hops: tl.constexpr = len(call.team.workspace.ranks) - 1
    rank, epoch = call.team.rank, first_epoch + 1 + 2 * hops * span.turn
    partial = load(call, cut(call, span, (rank + hops) % (hops + 1))).to(tl.float32)
    for hop in range(hops):
        piece, received = _pass_on(call, span, epoch, RELAY, hop, rank - 1 - hop, partial)
        partial = combine(call, (received, load(call, piece)))
    result = finish(call, partial)
    store(call, cut(call, span, rank), result)
    for hop in range(hops):
        piece, result = _pass_on(call, span, epoch + hops, RELAY + RELAY_HALF, hop, rank - hop, result)
        store(call, piece, result)


@triton.jit
def start(call: Call) -> Any:
    ranks: tl.constexpr = len(call.team.workspace.ranks)
    return fenced_sweep(_go_round, call, ranks, 2 * (ranks - 1))


wait = wait_for

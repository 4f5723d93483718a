"""Signals between block i of each rank.

A channel counts epochs. Flag r of a channel holds the last epoch that rank r signalled to this rank, and a rank's own
flag is its counter, so graph replays advance it. Flags are compared by their signed difference, which survives the
32-bit wrap: every algorithm signals all ranks at least once, so none falls 2^31 behind.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import Call, in_channel, pick, sweep
from tilemark.kernels.allreduce.primitives.deadline import keep_waiting, spin_ptx
from tilemark.kernels.allreduce.primitives.multimem import fence_aliases
from tilemark.kernels.runtime.bridge import capability, clock_ns, thread_ids
from tilemark.kernels.runtime.workspace import FLAGS, MISSING

EVERYONE = tl.constexpr(-1)


@triton.jit
def next_epoch(call: Call) -> Any:
    flags = in_channel(call, call.team.workspace.local, FLAGS, tl.int32)
    return tl.load(flags + call.team.rank, volatile=True) + 1


@triton.jit
def _chosen(call: Call, ranks: tl.tensor, rank: tl.tensor) -> Any:
    return (ranks < len(call.team.workspace.ranks)) & ((rank == EVERYONE) | (ranks == rank))


@triton.constexpr_function
def _signal_ptx(release: bool) -> str:
    return f"""{{ .reg .pred wanted; setp.ne.b32 wanted, $3, 0; mov.b32 $0, 0;
        @wanted st.{"release" if release else "relaxed"}.sys.global.b32 [$1], $2; }}"""


@triton.jit
def signal(call: Call, epoch: tl.tensor, rank: tl.tensor = EVERYONE, release: tl.constexpr = True) -> None:
    """Tell a rank that this block's reads and writes so far are done. A release at system scope."""
    ranks = thread_ids()
    flags = in_channel(call, pick(call.team.workspace.ranks, ranks), FLAGS, tl.int32) + (call.team.rank + 0 * ranks)
    wanted = _chosen(call, ranks, rank) | (ranks == call.team.rank)
    fence_aliases(call)
    # The release below is cumulative over what the block's other threads did before this barrier.
    tl.debug_barrier()
    if capability() == 0:
        tl.atomic_xchg(flags, epoch, wanted, sem="release", scope="sys")
    else:
        tl.inline_asm_elementwise(
            _signal_ptx(release),
            "=r,l,r,r",
            [flags.to(tl.int64), epoch, wanted.to(tl.int32)],
            tl.int32,
            is_pure=False,
            pack=1,
        )


@triton.constexpr_function
def _wait_ptx() -> str:
    attempt = "ld.acquire.sys.global.b32 seen, [$1]; sub.s32 seen, seen, $2; setp.lt.s32 waiting, seen, 0;"
    return f"""{{ .reg .pred waiting; .reg .b32 seen; mov.b32 $0, 0; setp.ne.b32 waiting, $3, 0; @!waiting bra done;
        {spin_ptx(attempt, [("waiting", "$6")], "$4", "$5")} }}"""


@triton.jit
def wait_for(call: Call, epoch: tl.tensor, rank: tl.tensor = EVERYONE) -> None:
    """Wait until a rank has signalled an epoch. An acquire at system scope, for the whole block."""
    team = call.team
    ranks = thread_ids()
    flags = in_channel(call, team.workspace.local, FLAGS, tl.int32) + ranks
    wanted = _chosen(call, ranks, rank) & (ranks != team.rank)
    if capability() == 0:
        began = clock_ns()
        while keep_waiting(team, began, ranks, wanted & (tl.atomic_add(flags, 0, wanted, sem="acquire") - epoch < 0)):
            pass
    else:
        marks = team.status + MISSING + ranks
        tl.inline_asm_elementwise(
            _wait_ptx(),
            "=r,l,r,r,l,r,l",
            [
                flags.to(tl.int64),
                epoch,
                wanted.to(tl.int32),
                team.status.to(tl.int64),
                team.timeout_ms,
                marks.to(tl.int64),
            ],
            tl.int32,
            is_pure=False,
            pack=1,
        )
    tl.debug_barrier()
    fence_aliases(call)


@triton.jit
def barrier(call: Call, epoch: tl.tensor) -> None:
    signal(call, epoch)
    wait_for(call, epoch)


@triton.jit
def fenced_sweep(step: tl.constexpr, call: Call, pieces: tl.constexpr, epochs_per_span: tl.constexpr = 0) -> Any:
    """Wait until every rank has started, sweep, and signal. Return the epoch to wait for to know that all are done.

    `step` is given the epoch of the opening barrier, and may use `epochs_per_span` more on each turn.
    """
    first = next_epoch(call)
    if call.opens_kernel:
        # There is nothing to release: earlier kernels have finished, so their writes have reached this GPU's L2,
        # through which peers read its memory. NCCL's and torch's kernels open the same way.
        signal(call, first, release=False)
    else:
        signal(call, first)
    wait_for(call, first)
    last = first + sweep(step, call, first, pieces) * epochs_per_span + 1
    signal(call, last)
    return last

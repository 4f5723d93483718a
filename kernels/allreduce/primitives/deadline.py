"""The deadline on every wait.

A wait that passes it marks the ranks it was waiting for, and sets the team's `FAILED` word. That ends every other wait
at once, so a graph of many calls costs one timeout. A wait cut short this way marks ranks only if it lasted half the
timeout, or the blameless would be named too.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.runtime.bridge import clock_ns
from tilemark.kernels.runtime.workspace import FAILED, MISSING, DeviceTeam


@triton.constexpr_function
def spin_ptx(attempt: str, waits: Sequence[tuple[str, str]], status: str, timeout_ms: str) -> str:
    """PTX in which each thread repeats `attempt` by itself, with no barrier between tries.

    `waits` pairs each predicate that `attempt` clears on arrival with the address of the word that marks its rank.
    The clock and the status are slow to read, so they are read once in 1024 tries.
    """
    pending = "".join(f"or.pred again, again, {waiting};" for waiting, _ in waits[1:])
    marks = "".join(
        f"and.pred again, late, {waiting}; @again st.relaxed.sys.global.b32 [{mark}], 1;" for waiting, mark in waits
    )
    return f"""
        .reg .pred again, late; .reg .b32 tries, word; .reg .s64 began, waited, limit;
        mov.b32 tries, 0; mov.b64 began, 0;
    retry:
        {attempt}
        mov.pred again, {waits[0][0]}; {pending}
        @!again bra done;
        add.u32 tries, tries, 1; and.b32 word, tries, 1023; setp.ne.b32 again, word, 0;
        @again bra retry;
        mov.u64 waited, %globaltimer; setp.eq.s64 again, began, 0; @again mov.b64 began, waited;
        sub.s64 waited, waited, began; mul.wide.s32 limit, {timeout_ms}, 1000000;
        ld.relaxed.sys.global.b32 word, [{status}];
        setp.eq.b32 again, word, 0; setp.lt.and.s64 again, waited, limit, again;
        @again bra retry;
        shl.b64 waited, waited, 1; setp.ge.s64 late, waited, limit;
        {marks}
        fence.acq_rel.sys; st.relaxed.sys.global.b32 [{status}], 1;
    done:
    """


@triton.jit
def keep_waiting(team: DeviceTeam, began: tl.tensor, ranks: tl.tensor, missing: tl.tensor) -> Any:
    """The same rule for the interpreter: whether to try again, given which of `ranks` are still `missing`."""
    again = tl.max(missing.to(tl.int32)) > 0
    if again:
        waited, limit = clock_ns() - began, team.timeout_ms.to(tl.int64) * 1_000_000
        again = (waited < limit) & (tl.load(team.status + FAILED, volatile=True) == 0)
        if not again:
            tl.store(team.status + MISSING + ranks, 1, missing & (2 * waited >= limit))
            tl.store(team.status + FAILED, 1)
    return again

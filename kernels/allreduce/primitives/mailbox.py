"""Data that is its own signal.

An empty word holds all ones, which is a NaN in every type; a sender turns that one pattern into another NaN. So no
flag, fence or barrier is needed, and -0.0 is left alone. The receiver empties what it has read. Calls use the two
halves of a mailbox in turn: a rank can refill a half only after it has received its peer's data of the next call, and
that kernel began after the one that emptied the half had finished.
"""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import Call, in_channel
from tilemark.kernels.allreduce.primitives.deadline import keep_waiting, spin_ptx
from tilemark.kernels.allreduce.primitives.words import store_words, to_words
from tilemark.kernels.runtime.bridge import capability, clock_ns, laid_like
from tilemark.kernels.runtime.workspace import MAILBOX, MAILBOX_HALF, MISSING, PARITY

_EMPTY, _OTHER_NAN = tl.constexpr(0xFFFFFFFF), tl.constexpr(0x7FFFFFFF)


@triton.jit
def current_half(call: Call) -> Any:
    return tl.load(in_channel(call, call.team.workspace.local, PARITY, tl.int32), volatile=True) & 1


@triton.jit
def switch_halves(call: Call, half: tl.tensor) -> None:
    # Every thread must have read the old value.
    tl.debug_barrier()
    tl.store(in_channel(call, call.team.workspace.local, PARITY, tl.int32), half ^ 1)


@triton.jit
def seal(call: Call, values: tl.tensor) -> Any:
    """Return a piece's values as words, none of which looks empty."""
    return [
        laid_like(tl.where(word == _EMPTY, _OTHER_NAN, word).to(tl.uint32), call.units) for word in to_words(values)
    ]


@triton.jit
def _slot(call: Call, workspace: tl.tensor, half: tl.tensor, slot: tl.tensor) -> Any:
    mailbox = in_channel(call, workspace, MAILBOX + half * MAILBOX_HALF, tl.uint32)
    return mailbox + (slot * call.units.shape[0] + call.units) * 4


@triton.jit
def send(call: Call, rank: tl.constexpr, half: tl.tensor, row: tl.tensor, words: tl.tuple, mask: tl.tensor) -> None:
    """Post sealed words to another rank. A row of the mailbox has one slot for each sender."""
    workspaces = call.team.workspace.ranks
    pointers = _slot(call, workspaces[rank], half, row * len(workspaces) + call.team.rank)
    store_words(pointers, words, mask & (rank != call.team.rank))


@triton.constexpr_function
def _receive_ptx(senders: int, slot_bytes: int, first_mark: int) -> str:
    """Out: four words a sender. In: the first slot, a bit for each sender awaited, status, timeout, own words."""
    slots, awaited, status, timeout_ms, *own = (f"${4 * senders + index}" for index in range(8))
    setup, loads, tests = "", "", ""
    for sender in range(senders):
        words = [f"${4 * sender + index}" for index in range(4)]
        setup += "".join(f"mov.b32 {word}, {value};" for word, value in zip(words, own, strict=True))
        setup += f"and.b32 top, {awaited}, {1 << sender}; setp.ne.b32 waiting{sender}, top, 0;"
        loads += (
            f"@waiting{sender} ld.relaxed.sys.global.v4.b32 {{{', '.join(words)}}}, [{slots}+{sender * slot_bytes}];"
        )
        tests += f"max.u32 top, {words[0]}, {words[1]}; max.u32 top, top, {words[2]}; max.u32 top, top, {words[3]};"
        tests += f"setp.eq.and.u32 waiting{sender}, top, 0xffffffff, waiting{sender};"
    waits = [(f"waiting{sender}", f"{status}+{4 * (first_mark + sender)}") for sender in range(senders)]
    # All loads come before all tests, so one try costs one trip to memory however many senders there are.
    loop = spin_ptx(loads + tests, waits, status, timeout_ms)
    return f"{{ .reg .pred waiting<{senders}>; .reg .b32 top; {setup} {loop} }}"


@triton.constexpr_function
def _receive_constraints(senders: int) -> str:
    return "=r," * (4 * senders) + "l,r,l,r,r,r,r,r"


@triton.constexpr_function
def _receive_types(senders: int) -> Any:
    return (tl.uint32,) * (4 * senders)


@triton.jit
def _poll(call: Call, slots: tl.tensor, awaited: tl.tensor, own: tl.tuple) -> Any:
    team = call.team
    senders: tl.constexpr = len(team.workspace.ranks)
    slot_words: tl.constexpr = 4 * call.units.shape[0]
    if capability() == 0:
        began = clock_ns()
        words: tl.tuple = ()
        for sender in tl.static_range(senders):
            wanted = (awaited >> sender & 1) == 1
            unit = (slots + sender * slot_words)[:, None] + tl.arange(0, 4)[None, :]
            while keep_waiting(
                team, began, tl.full(unit.shape, sender, tl.int32), tl.load(unit, wanted[:, None], 0) == _EMPTY
            ):
                pass
            for index in tl.static_range(4):
                words = words + (tl.load(slots + sender * slot_words + index, wanted, own[index], volatile=True),)
    else:
        words = tl.inline_asm_elementwise(
            _receive_ptx(senders, 4 * slot_words, MISSING),
            _receive_constraints(senders),
            [slots.to(tl.int64), awaited, team.status.to(tl.int64), team.timeout_ms, own[0], own[1], own[2], own[3]],
            _receive_types(senders),
            is_pure=False,
            pack=1,
        )
    return words


@triton.jit
def receive(call: Call, half: tl.tensor, row: tl.tensor, masks: tl.tuple, own: tl.tuple) -> Any:
    """Wait for a row of the mailbox, and empty it. Return each sender's words, with `own` in this rank's place."""
    senders: tl.constexpr = len(masks)
    slots = _slot(call, call.team.workspace.local, half, row * senders)
    awaited = 0 * call.units
    for sender in tl.static_range(senders):
        awaited |= (masks[sender] & (sender != call.team.rank)).to(tl.int32) << sender
    words = _poll(call, slots, awaited, own)
    empty = tl.cast(_EMPTY, tl.uint32)
    received: tl.tuple = ()
    for sender in tl.static_range(senders):
        slot = slots + sender * 4 * call.units.shape[0]
        store_words(slot, (empty, empty, empty, empty), (awaited >> sender & 1) == 1)
        received = received + (words[4 * sender : 4 * sender + 4],)
    return received

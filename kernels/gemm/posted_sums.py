"""Add up a small tile that neighbouring blocks computed over different parts of K, with no fence and no counter.

The last of them finishes the tile. The others post their sums with the bits inverted, so no word is zero and each is
its own signal. Slots start as zero; the finisher clears them again, and adds in a fixed order. A thread deals with the
same thread of the other blocks, so no layout matters.

Only a finisher waits, and only for blocks with a lower index, which a GPU starts first. For tiles of more than a few
values a thread, the polling costs more than the fence of `partial_sums` does.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.runtime.bridge import threads

# Some seconds, after which the kernel traps.
_MOST_TRIES = 2**24
# All their slots are read at once.
MOST_PARTS = 8


@gluon.constexpr_function
def slot_words(values: int, threads: int) -> int:
    """Threads that hold the same value each post it."""
    return max(values, threads)


@gluon.constexpr_function
def _accesses(words: int, threads: int, slot: int) -> list[tuple[str, str, str]]:
    """The type, address and registers of each access by which a thread moves its `words` of a slot."""
    run = min(words, 4)
    registers = [
        ", ".join(f"word{slot * words + first + lane}" for lane in range(run)) for first in range(0, words, run)
    ]
    return [
        (f"v{run}.b32" if run > 1 else "b32", f"[place + {4 * threads * (slot * words + index * run)}]", f"{{{names}}}")
        for index, names in enumerate(registers)
    ]


@gluon.constexpr_function
def _own_place(first_slot: str, words: int) -> str:
    return f""".reg .b32 thread; .reg .b64 place; mov.b32 thread, %tid.x;
        mad.wide.u32 place, thread, {4 * min(words, 4)}, {first_slot};"""


@gluon.constexpr_function
def _post_ptx(words: int, threads: int) -> str:
    """The one NaN whose inverse is zero becomes another."""
    inverted = "".join(
        f"not.b32 word{i}, ${words + i}; max.u32 word{i}, word{i}, 1; mov.b32 ${i}, 0;" for i in range(words)
    )
    stores = "".join(
        f"st.relaxed.gpu.global.{kind} {place}, {names};" for kind, place, names in _accesses(words, threads, 0)
    )
    return f"{{ .reg .b32 word<{words}>; {_own_place(f'${2 * words}', words)} {inverted} {stores} }}"


@gluon.constexpr_function
def _collect_ptx(words: int, threads: int) -> str:
    """Add the slots to a thread's sums, once all of them have arrived."""
    slots = MOST_PARTS - 1
    run, every = min(words, 4), range(slots * words)
    accesses = [(slot, *access) for slot in range(slots) for access in _accesses(words, threads, slot)]
    wanted = "".join(f"setp.gt.s32 wanted{slot}, ${3 * words}, {slot};" for slot in range(slots))
    negative_zeros = "".join(f"mov.b32 word{i}, 0x7FFFFFFF;" for i in every)
    loads = "".join(
        f"@wanted{slot} ld.relaxed.gpu.global.{kind} {names}, {place};" for slot, kind, place, names in accesses
    )
    least = "".join(f"min.u32 least, least, word{i};" for i in every)
    zeros = ", ".join(["0"] * run)
    clears = "".join(
        f"@wanted{slot} st.relaxed.gpu.global.{kind} {place}, {{{zeros}}};" for slot, kind, place, _ in accesses
    )
    sums = "".join(f"not.b32 word{i}, word{i}; add.rn.f32 ${i % words}, ${i % words}, word{i};" for i in every)
    return f"""{{ .reg .b32 word<{slots * words}>, least, tries; .reg .pred wanted<{slots}>, missing, again;
        {_own_place(f"${2 * words}", words)} {wanted} {negative_zeros} mov.b32 tries, 0;
    retry:
        {loads} mov.b32 least, 1; {least} add.u32 tries, tries, 1;
        setp.eq.u32 missing, least, 0; setp.lt.and.u32 again, tries, {_MOST_TRIES}, missing; @again bra retry;
        @missing trap;
        {clears} {sums} }}"""


@gluon.constexpr_function
def _post_operands(words: int) -> str:
    return ",".join(["=r"] * words + ["r"] * words + ["l"] * words)


@gluon.constexpr_function
def _collect_operands(words: int) -> str:
    return ",".join(["=f"] * words + [str(word) for word in range(words)] + ["l"] * words + ["r"] * words)


@gluon.jit
def join_posted(part: gl.tensor, slots: gl.tensor, own: gl.tensor, count: gl.tensor) -> Any:
    """Return the sum and True in the last of a tile's `count` blocks, of which this is number `own`."""
    size: gl.constexpr = slot_words(part.numel, threads())
    words: gl.constexpr = size // threads()
    if own < count - 1:
        posted = [part.to(gl.int32, bitcast=True), (slots + own * size).to(gl.int64)]
        gl.inline_asm_elementwise(_post_ptx(words, threads()), _post_operands(words), posted, gl.int32, False, words)
    elif count > 1:
        operands = [part, slots.to(gl.int64), count - 1]
        part = gl.inline_asm_elementwise(
            _collect_ptx(words, threads()), _collect_operands(words), operands, gl.float32, False, words
        )
    return part, own == count - 1

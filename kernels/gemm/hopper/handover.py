"""How the warpgroups tell the courier that a tile is stored. They may be two tiles ahead of it, and no more."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier


@gluon.jit
def make_handover(SHAPE: gl.constexpr) -> Any:
    """A barrier that opens when every warpgroup has stored its part, and one for when the courier has seen that."""
    handover: gl.tuple = (0,)
    if SHAPE.courier:
        stored = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
        seen = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
        mbarrier.init(stored, SHAPE.warpgroups)
        mbarrier.init(seen, 1)
        handover = stored, seen
    return handover


@gluon.jit
def hand_over(handover: gl.tuple, turn: gl.tensor) -> None:
    stored, seen = handover
    mbarrier.wait(seen, turn & 1 ^ 1)
    # One thread arrives, and its release covers what the others stored before this barrier.
    gl.thread_barrier()
    mbarrier.arrive(stored)


@gluon.jit
def take_over(handover: gl.tuple, turn: gl.tensor) -> None:
    stored, seen = handover
    mbarrier.wait(stored, turn & 1)
    gl.thread_barrier()
    mbarrier.arrive(seen)

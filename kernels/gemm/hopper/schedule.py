"""Which tiles, and which parts of their K, each block of the persistent kernel computes.

The last `shared_tiles` tiles would leave SMs idle if each went to one block. Their steps along K are laid end to end
and cut evenly among the first `sharers` blocks, which do that work first. The other tiles are dealt out whole.
A team of two paired blocks counts as one block here, and shares no tile with another team.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


class Schedule(NamedTuple):
    """`steps` is the number along K in a tile. `sharers` is at least 1, and leaves none of them without a step."""

    steps: Any
    shared_tiles: Any
    sharers: Any


class Share(NamedTuple):
    """One block's work: shared steps `start` to `end`, which touch `parts` tiles, and `turns` pieces of work in all."""

    start: Any
    end: Any
    parts: Any
    turns: Any
    whole_tiles: Any


@gluon.jit
def share_of_block(schedule: Schedule, tiles: gl.tensor, TEAM: gl.constexpr) -> Any:
    block = gl.program_id(0) // TEAM
    shared_steps = schedule.shared_tiles * schedule.steps
    start = gl.minimum(block, schedule.sharers) * shared_steps // schedule.sharers
    end = gl.minimum(block + 1, schedule.sharers) * shared_steps // schedule.sharers
    parts = gl.where(start < end, (end - 1) // schedule.steps - start // schedule.steps + 1, 0)
    whole_tiles = tiles - schedule.shared_tiles
    return Share(start, end, parts, parts + gl.cdiv(whole_tiles - block, (gl.num_programs(0) // TEAM)), whole_tiles)


@gluon.jit
def work_of_turn(schedule: Schedule, share: Share, turn: gl.tensor, TEAM: gl.constexpr) -> Any:
    """A tile's index, and the first and last step of it to compute."""
    shared = share.start // schedule.steps + turn
    first = gl.maximum(share.start - shared * schedule.steps, 0)
    last = gl.minimum(share.end - shared * schedule.steps, schedule.steps)
    whole = gl.program_id(0) // TEAM + (turn - share.parts) * (gl.num_programs(0) // TEAM)
    is_shared = turn < share.parts
    index = gl.where(is_shared, share.whole_tiles + shared, whole)
    return index, gl.where(is_shared, first, 0), gl.where(is_shared, last, schedule.steps)


@gluon.jit
def sharers_of_tile(schedule: Schedule, shared: gl.tensor) -> Any:
    """The first block that works on the `shared`-th shared tile, and how many do."""
    shared_steps = schedule.shared_tiles * schedule.steps
    first = ((shared * schedule.steps + 1) * schedule.sharers - 1) // shared_steps
    last = ((shared + 1) * schedule.steps * schedule.sharers - 1) // shared_steps
    return first, last - first + 1

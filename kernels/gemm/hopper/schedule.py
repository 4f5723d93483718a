"""Which tiles, and which parts of their K, each block of the persistent kernel computes.

The last `shared_tiles` tiles would leave SMs idle if each went to one block. Their steps along K are laid end to end
and cut evenly among the first `sharers` blocks, which do that work last. The other tiles are dealt out whole.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Schedule(NamedTuple):
    """`steps` is the number along K in a tile. `sharers` is at least 1, and leaves none of them without a step.

    A block asks for the weights of its first `head_start` steps before the previous kernel has ended.
    """

    steps: Any
    shared_tiles: Any
    sharers: Any
    head_start: Any = 0


class Share(NamedTuple):
    """One block's work: shared steps `start` to `end`, after `whole_turns` whole tiles, in `turns` pieces in all."""

    start: Any
    end: Any
    whole_turns: Any
    turns: Any
    whole_tiles: Any


@triton.jit
def share_of_block(schedule: Schedule, tiles: tl.tensor) -> Any:
    block = tl.program_id(0)
    shared_steps = schedule.shared_tiles * schedule.steps
    start = tl.minimum(block, schedule.sharers) * shared_steps // schedule.sharers
    end = tl.minimum(block + 1, schedule.sharers) * shared_steps // schedule.sharers
    parts = tl.where(start < end, (end - 1) // schedule.steps - start // schedule.steps + 1, 0)
    whole_tiles = tiles - schedule.shared_tiles
    whole_turns = tl.cdiv(whole_tiles - block, tl.num_programs(0))
    return Share(start, end, whole_turns, whole_turns + parts, whole_tiles)


@triton.jit
def work_of_turn(schedule: Schedule, share: Share, turn: tl.tensor) -> Any:
    """A tile's index, and the first and last step of it to compute."""
    shared = share.start // schedule.steps + turn - share.whole_turns
    first = tl.maximum(share.start - shared * schedule.steps, 0)
    last = tl.minimum(share.end - shared * schedule.steps, schedule.steps)
    is_shared = turn >= share.whole_turns
    index = tl.where(is_shared, share.whole_tiles + shared, tl.program_id(0) + turn * tl.num_programs(0))
    return index, tl.where(is_shared, first, 0), tl.where(is_shared, last, schedule.steps)


@triton.jit
def sharers_of_tile(schedule: Schedule, shared: tl.tensor) -> Any:
    """The first block that works on the `shared`-th shared tile, and how many do."""
    shared_steps = schedule.shared_tiles * schedule.steps
    first = ((shared * schedule.steps + 1) * schedule.sharers - 1) // shared_steps
    last = ((shared + 1) * schedule.steps * schedule.sharers - 1) // shared_steps
    return first, last - first + 1

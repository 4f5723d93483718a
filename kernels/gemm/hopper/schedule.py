"""Which tiles, and which parts of their K, each block of the persistent kernel computes.

Tiles are dealt out in rounds, one to each block. Those that are left would keep only some SMs busy, so each of them may
be cut along K into equal parts, which go to neighbouring blocks.

A block follows its schedule with no division: one takes about 0.1 us, which delays the first load.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tilemark.kernels.runtime.bridge import host_and_device


class Schedule(NamedTuple):
    """Full `rounds`, and then the `rest` of the tiles in `parts`. A tile has `steps` along K."""

    steps: Any
    rounds: Any
    rest: Any
    parts: Any
    reciprocal: Any


@host_and_device
def deal(tiles: int, blocks: int, steps: int, most_parts: int) -> Schedule:
    """The host deals a dense product's tiles. A grouped one's can be counted only on the device."""
    rest = tiles % blocks
    parts = min(most_parts, blocks // max(rest, 1))
    return Schedule(steps, tiles // blocks, rest, parts, 2**30 // parts + 1)


@triton.jit
def _over_parts(schedule: Schedule, number: tl.tensor) -> Any:
    """Exact while the number times the parts is below 2^30."""
    return (number.to(tl.int64) * schedule.reciprocal >> 30).to(tl.int32)


@triton.jit
def count_turns(schedule: Schedule) -> Any:
    return schedule.rounds + (tl.program_id(0) < schedule.rest * schedule.parts)


@triton.jit
def last_tile(schedule: Schedule) -> Any:
    """Which of the `rest` this block works on, and which part of it."""
    tile = _over_parts(schedule, tl.program_id(0))
    return tile, tl.program_id(0) - tile * schedule.parts


@triton.jit
def work_of_turn(schedule: Schedule, turn: tl.tensor) -> Any:
    """A tile's index, and the first and last step of it to compute."""
    tile, part = last_tile(schedule)
    first, last = _over_parts(schedule, part * schedule.steps), _over_parts(schedule, (part + 1) * schedule.steps)
    in_round = turn < schedule.rounds
    index = turn * tl.num_programs(0) + tl.where(in_round, tl.program_id(0), tile)
    return index, tl.where(in_round, 0, first), tl.where(in_round, schedule.steps, last)

"""Add up a tile that several blocks computed over different parts of K, inside the same launch.

Each block stores its partial sum in a slot of its own and counts itself in. The last to arrive adds all the slots in
their order, so the bits do not depend on who was last, and no block ever waits for another.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class PartialSums(NamedTuple):
    """fp32 slots, and int32 counters that are zero between launches."""

    slots: Any
    counters: Any


@triton.jit
def arrive(counter: tl.tensor, expected: tl.tensor) -> Any:
    """Publish this block's stores. True for the last arrival, which resets the counter and may read all slots."""
    # One thread does the atomic. The barrier puts every thread's stores before its release, and the barrier that
    # shares the result puts every thread's loads after its acquire.
    tl.debug_barrier()
    last = tl.atomic_add(counter, 1, sem="acq_rel", scope="gpu") == expected - 1
    tl.store(counter, 0, last)
    return last


@triton.jit
def add_slots(
    first: tl.tensor, count: tl.tensor, stride: tl.tensor, own: tl.tensor, part: tl.tensor, AT_ONCE: tl.constexpr
) -> Any:
    """The sum of two or more slots, `stride` apart, with `AT_ONCE` of them in flight. Slot `own` holds `part`.

    The first two may be added in either order, so a block that stored one of those reads only the other.
    """
    total = tl.load(first, own > 1, part, cache_modifier=".cg")
    total += tl.load(first + tl.where(own == 1, 0, stride), cache_modifier=".cg")
    for slot in tl.static_range(2, AT_ONCE):
        total += tl.load(first + slot * stride, slot < count, 0.0, cache_modifier=".cg")
    for base in range(max(2, AT_ONCE), count, AT_ONCE):
        for slot in tl.static_range(AT_ONCE):
            total += tl.load(first + (base + slot) * stride, base + slot < count, 0.0, cache_modifier=".cg")
    return total


@triton.jit
def join_splits(
    accumulator: tl.tensor, offsets: tl.tensor, sums: PartialSums, tile: tl.tensor, split: tl.tensor, splits: tl.tensor
) -> Any:
    """Return the whole tile and True in one of its `splits` blocks. `offsets` numbers the accumulator's elements."""
    size: tl.constexpr = accumulator.numel
    last = splits == 1
    if splits > 1:
        first = sums.slots + tile * splits * size + offsets
        tl.store(first + split * size, accumulator)
        last = arrive(sums.counters + tile, splits)
        if last:
            accumulator = add_slots(first, splits, size, split, accumulator, 4 if size <= 4096 else 1)
    return accumulator, last

"""Default launch shapes, as functions of the rank count, a rank's SMs and the message size.

Few shapes keep compiles few. A small message is spread thinly over many SMs, because latency is all that counts; a
large one needs 16 KiB or more of loads in flight on each SM to fill the memory system.
"""

from tilemark.kernels.allreduce.launching import Shape

_MIB = 2**20
# What an SM moves in one step, as four blocks of four warps.
_THIN_BYTES = 8192
_WARP_BYTES = 512


def low_latency(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    """Twice the threads halve the launches, while their registers can still hold every rank's words."""
    if ranks > 4 and size_bytes <= _WARP_BYTES * sm_count:
        # A warp that writes to so many peers is best left alone on its SM.
        return Shape(1, 1, 4)
    return Shape(4 if size_bytes <= _THIN_BYTES * sm_count or ranks > 4 else 8, 1, 4)


def low_latency_two_shot(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    if 2 * size_bytes <= _THIN_BYTES * sm_count * ranks:
        return Shape(2, 1, 4)
    return Shape(8 if ranks <= 2 else 4, 1, 4)


def one_shot(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    if size_bytes <= _THIN_BYTES * sm_count:
        return Shape(4, 1, 4)
    return Shape(8, 4 if ranks <= 2 else 2 if ranks <= 4 else 1, 2)


def two_shot(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    """Every block ends with a system-wide fence, and those queue up, so a middling message takes few, large blocks."""
    if ranks <= 4:
        return Shape(32, 1, 1) if _MIB // 4 < size_bytes <= 64 * _MIB // ranks**3 else Shape(8, 1, 2)
    return Shape(8, 1, 1) if size_bytes <= _MIB else Shape(16, 2, 1)


def gated(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    """Small blocks, which end soon after their neighbours."""
    return Shape(4, 1, 4)


def relayed(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    """As large a span as leaves the relay in L2, since each one costs a barrier."""
    if ranks <= 2:
        return Shape(4, 4, 4)
    return Shape(8, 2 if ranks <= 4 else 1, 2)


def stepwise(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    """Many blocks, so that some move data while others wait for a neighbour."""
    return Shape(4, 4, 4) if 2 < ranks <= 4 else Shape(8, 4, 2)

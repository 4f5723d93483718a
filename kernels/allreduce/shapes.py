"""Default launch shapes, as functions of the rank count, a rank's SMs and the message size.

Few shapes keep compiles few. A small message is spread thinly over many SMs, because latency is all that counts; a
large one needs about 64 KiB of loads in flight on each SM to fill the memory system.
"""

from tilemark.kernels.allreduce.launching import Shape


def _unroll(ranks: int) -> int:
    """Eight loads in flight for each thread."""
    return 4 if ranks <= 2 else 2 if ranks <= 4 else 1


def low_latency(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    return Shape(4, 1, 4) if size_bytes <= 8192 * sm_count or ranks > 4 else Shape(8, 1, 4)


def low_latency_two_shot(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    return Shape(2, 1, 4) if size_bytes <= 4096 * sm_count * ranks else Shape(8 if ranks <= 2 else 4, 1, 4)


def one_shot(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    return Shape(4, 1, 4) if size_bytes <= 8192 * sm_count else Shape(8, _unroll(ranks), 2)


def two_shot(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    """Every block ends with a system-wide fence, and those queue up: below a mebibyte, few large blocks win."""
    if size_bytes <= 2**20:
        return Shape(16, 2, 1) if 2 < ranks <= 4 and size_bytes > 2**18 else Shape(16, 1, 1)
    return Shape(8, 2 if ranks <= 2 else 1, 2)


def relayed(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    return Shape(4, 4, 4) if ranks <= 2 else Shape(4, 4, 2) if ranks <= 4 else Shape(4, 1, 4)


def stepwise(ranks: int, sm_count: int, size_bytes: int) -> Shape:
    return Shape(4, 4, 4)

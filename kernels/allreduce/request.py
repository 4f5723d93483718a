"""What an allreduce is asked to do, and what setting one up returns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from tilemark.kernels.allreduce.primitives.reduction import OPS
from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.arrays import Array

DTYPES: dict[str, np.dtype[Any]] = {
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}

Enqueue = Callable[[int | None], None]


def check_reduction(dtype: np.dtype[Any], op: str, name: str) -> None:
    if dtype not in DTYPES.values():
        raise InvalidArgumentError(f"{name}: expected float32, float16 or bfloat16, got {dtype}")
    if op not in OPS:
        raise InvalidArgumentError(f"op: expected one of {', '.join(OPS)}, got {op!r}")


def window(array: Array, first: int, count: int, dtype: np.dtype[Any] | None = None) -> Array:
    """Return some elements of a contiguous array, optionally read as another type."""
    dtype = array.dtype if dtype is None else dtype
    return Array(array.address + first * dtype.itemsize, (count,), (1,), dtype, array.gpu)


@dataclass(frozen=True)
class Request:
    """Two contiguous arrays of one size and type, which are the same array or do not overlap."""

    source: Array
    target: Array
    op: str

    @property
    def count(self) -> int:
        return self.source.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def size_bytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def in_place(self) -> bool:
        return self.source.address == self.target.address

    def window(self, first: int, count: int) -> "Request":
        return replace(self, source=window(self.source, first, count), target=window(self.target, first, count))

    def segments(self, most: int) -> Iterator["Request"]:
        for first in range(0, self.count, most):
            yield self.window(first, min(most, self.count - first))


@dataclass(frozen=True)
class Prepared:
    """`launch(stream)` enqueues the whole call. `route` says how it runs, where the variant's name does not.

    A library that works only on memory of its own gives that as `operands`, to be used in place of the request's.
    """

    launch: Enqueue
    route: str = ""
    capturable: bool = True
    operands: Request | None = None


def in_sequence(steps: Sequence[Enqueue]) -> Enqueue:
    if len(steps) == 1:
        return steps[0]

    def launch(stream: int | None) -> None:
        for step in steps:
            step(stream)

    return launch

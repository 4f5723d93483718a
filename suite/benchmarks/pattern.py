"""Inputs whose reduction every rank can work out for itself, and the check against it.

Each value is a hash of the seed, the rank and the element: a random small integer times a power of two that the ranks
share. Every partial sum is then exact in the element type, so any order of summation must give the very same number,
and the check needs no tolerance. The one exception is avg over a rank count that is not a power of two.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.reduction import AVG, MIN, OPS
from tilemark.kernels.runtime.arrays import Array, pointer
from tilemark.kernels.runtime.device import Device

_NO_INDEX = 2**62
GUARD_ELEMENTS = 256


class Region(NamedTuple):
    """A tile inside `total` stored elements. Lines of `pitch` elements are rows, or columns if `transposed`."""

    total: int
    pitch: int
    first_row: int
    first_column: int
    rows: int
    columns: int
    transposed: int = 0


def flat_region(count: int, guard: int = GUARD_ELEMENTS) -> Region:
    """A contiguous array, with `guard` elements after it."""
    return Region(count + guard, count + guard, 0, 0, 1, count)


class Sources(NamedTuple):
    """The result reduces `ranks` ranks from `first` on. Each `section_rows` rows, if set, move on by one rank."""

    first: int
    ranks: Any
    section_rows: int = 0


class _Values(NamedTuple):
    """Magnitudes run from 1 to `largest`. Only one rank in `sparsity` adds to an element, so that sums stay exact."""

    seed: int
    largest: int
    sparsity: int


@triton.jit
def _mix(bits: tl.tensor) -> Any:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x2C1B3C6D
    return bits ^ (bits >> 16)


@triton.jit
def _value(values: _Values, rank: tl.tensor, element: tl.tensor) -> Any:
    shared = _mix(_mix((element >> 32).to(tl.uint32) + values.seed) + element.to(tl.uint32))
    own = _mix(shared + _mix(tl.cast(rank, tl.uint32) + 1))
    scale = (((shared & 7) + 123) << 23).to(tl.float32, bitcast=True)
    magnitude = ((own >> 1).to(tl.int32) % values.largest + 1).to(tl.float32) * scale
    adds = ((shared >> 16).to(tl.int32) + rank) % values.sparsity == 0
    return tl.where(adds, tl.where((own & 1) == 1, -magnitude, magnitude), 0.0)


@triton.jit
def _locate(region: Region, block: tl.constexpr) -> Any:
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    line, along = index // region.pitch, index % region.pitch
    row = tl.where(region.transposed == 1, along, line) - region.first_row
    column = tl.where(region.transposed == 1, line, along) - region.first_column
    return index, row, column, (row >= 0) & (row < region.rows) & (column >= 0) & (column < region.columns)


@triton.jit
def _guard(rank: tl.tensor) -> Any:
    """What surrounds a tile. It differs between ranks, so a reduction that strays changes it."""
    return (rank % 64 + 1).to(tl.float32) * 0.75


@triton.jit(do_not_specialize=["region", "values", "rank", "poison"])
def _fill(
    array: tl.tensor, region: Region, values: _Values, rank: tl.tensor, poison: tl.tensor, block: tl.constexpr
) -> None:
    index, row, column, inside = _locate(region, block)
    value = tl.where(poison == 1, float("nan"), _value(values, rank, row * region.columns + column))
    tl.store(array + index, tl.where(inside, value, _guard(rank)), index < region.total)


@triton.jit(do_not_specialize=["region", "values", "rank", "sources", "op", "probe"])
def _verify(
    array: tl.tensor,
    region: Region,
    values: _Values,
    rank: tl.tensor,
    sources: Sources,
    op: tl.tensor,
    slack: tl.tensor,
    probe: tl.int64,
    tally: tl.tensor,
    sample: tl.tensor,
    block: tl.constexpr,
) -> None:
    index, row, column, inside = _locate(region, block)
    section = tl.where(sources.section_rows > 0, row // tl.maximum(sources.section_rows, 1), 0)
    element = (row - section * sources.section_rows) * region.columns + column
    first = sources.first + section.to(tl.int32)
    expected = _value(values, first, element)
    size = tl.abs(expected)
    for other in range(1, sources.ranks):
        value = _value(values, first + other, element)
        extreme = tl.where(op == MIN, tl.minimum(expected, value), tl.maximum(expected, value))
        expected = tl.where(op <= AVG, expected + value, extreme)
        size += tl.abs(value)
    if op == AVG:
        expected = tl.div_rn(expected, sources.ranks.to(tl.float32))
    # With no sources, the poison must still be there.
    expected = tl.where(inside, tl.where(sources.ranks == 0, float("nan"), expected), _guard(rank))
    actual = tl.load(array + index, index < region.total).to(tl.float32)
    close = tl.abs(actual - expected) <= tl.where(inside, slack * size, 0.0)
    wrong = (index < region.total) & ~close & ((expected == expected) | (actual == actual))
    count = tl.sum(wrong.to(tl.int64))
    if count > 0:
        tl.atomic_add(tally, count)
        tl.atomic_min(tally + 1, tl.min(tl.where(wrong, index, region.total)))
        tl.store(sample + 0 * index, expected, index == probe)
        tl.store(sample + 1 + 0 * index, actual, index == probe)


@dataclass(frozen=True)
class Pattern:
    """One draw of inputs for all ranks."""

    device: Device
    rank: int
    ranks: int
    seed: int

    def _values(self, dtype: np.dtype[Any]) -> _Values:
        exact_up_to = 2 ** min(23, ml_dtypes.finfo(dtype).nmant + 1)
        sparsity = -(-self.ranks // exact_up_to)
        return _Values(self.seed, exact_up_to // -(-self.ranks // sparsity), sparsity)

    def _run(self, kernel: Any, array: Array, region: Region, *arguments: Any) -> None:
        block = 1024 if self.device.capability else min(2**16, triton.next_power_of_2(region.total))
        grid = (triton.cdiv(region.total, block),)
        self.device.bind(
            kernel, grid, array.pointer(), region, self._values(array.dtype), self.rank, *arguments, block
        )()

    def fill(self, array: Array, region: Region, *, poison: bool = False) -> None:
        """Write this rank's inputs, or NaN, inside the region, and guard values around it."""
        self._run(_fill, array, region, int(poison))

    def fault(self, array: Array, region: Region, sources: Sources, op: str = "sum") -> str | None:
        """Describe the first element that is not as expected, guards included."""
        count = sources.ranks
        # A library may scale each term by a rounded 1/n, and round after every addition.
        inexact = op == "avg" and count & (count - 1)
        slack = float(ml_dtypes.finfo(array.dtype).eps) * (count + 1) / (2 * count) if inexact else 0.0
        xp = self.device.xp
        tally, sample = xp.asarray([0, _NO_INDEX], np.int64), xp.empty(2, np.float32)

        def verify(probe: int) -> list[int]:
            self._run(_verify, array, region, sources, OPS.index(op), slack, probe, pointer(tally), pointer(sample))
            counted: list[int] = self.device.to_host(tally).tolist()
            return counted

        wrong, index = verify(-1)
        if not wrong:
            return None
        verify(index)
        expected, actual = self.device.to_host(sample).tolist()
        return f"{wrong} of {region.total} elements wrong, first at index {index}: expected {expected}, got {actual}"

"""Stored cases in the compact form that reports and comparisons work on."""

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilemark.suite.records import Axes, Results, Row, axes, digest_results

FAILED = ("wrong", "error")
_TIMED = ("ok", "unchecked")

# A normal distribution's interquartile range in standard deviations, and its median's standard error over its mean's.
_QUARTILE_RANGE = 1.349
_MEDIAN_ERROR = math.sqrt(math.pi / 2)


@dataclass(frozen=True, slots=True)
class Case:
    """A row with its samples summarised. `median_us` is 0 for a case that has no speed.

    `low_us` and `high_us` are the 10th and 90th percentiles. `error` is the relative standard error of the median
    within its launch. `run` labels the run when several are shown together.
    """

    fields: Row
    benchmark: str
    axes: Axes
    variant: str
    status: str
    timing: str
    ranks: int
    median_us: float
    low_us: float
    high_us: float
    error: float
    run: str = ""

    @property
    def baseline(self) -> bool:
        return bool(self.fields.get("baseline"))

    def number(self, name: str) -> float:
        """A figure of the row, or NaN where it has none, which plots leave as a gap."""
        value = self.fields.get(name)
        return float(value) if isinstance(value, int | float) and 0 <= value < 1e30 else math.nan

    def only(self, *names: str) -> Axes:
        return tuple(axis for axis in self.axes if axis[0] in names)

    def without(self, *names: str) -> Axes:
        return tuple(axis for axis in self.axes if axis[0] not in names)


def summarise(row: Row, run: str = "") -> Case:
    # Each parsed line has its own copy of every key and word, which would be most of a large run's memory.
    fields = {sys.intern(name): _shared(value) for name, value in row.items() if name != "samples_us"}
    median = float(fields.get("median_us") or 0) if fields["status"] in _TIMED else 0.0
    samples = sorted(filter(None, row.get("samples_us") or ()))
    low, high, error = median, median, 0.0
    if median and samples and 0 < samples[0] <= samples[-1] < 1e18:
        low, first, third, high = (samples[round(share * (len(samples) - 1))] for share in (0.1, 0.25, 0.75, 0.9))
        error = _MEDIAN_ERROR * math.log(third / first) / _QUARTILE_RANGE / math.sqrt(len(samples))
    return Case(
        fields,
        fields["benchmark"],
        axes(fields),
        fields["variant"],
        fields["status"],
        fields["timing"],
        fields["ranks"],
        median,
        min(low, median),
        max(high, median),
        error,
        run,
    )


def _shared(value: Any) -> Any:
    return sys.intern(value) if isinstance(value, str) else value


def read_cases(path: Path) -> Results[Case]:
    return digest_results(path, summarise)


def pool(cases: Sequence[Case]) -> Case:
    """One case standing for repeats of itself: the middle one, with a band that covers them all.

    One failed repeat fails the case, so that it is never ranked on the strength of its good launches.
    """
    if len(cases) == 1:
        return cases[0]
    failed = [case for case in cases if case.status in FAILED]
    timed = sorted((case for case in cases if case.median_us), key=lambda case: case.median_us)
    if failed or not timed:
        return (failed or cases)[0]
    low, high = min(case.low_us for case in timed), max(case.high_us for case in timed)
    return replace(timed[len(timed) // 2], low_us=low, high_us=high)


def group_by[T, Key: Hashable](items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """The items under each key, both in order of first appearance."""
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

"""What a benchmark hands to the runner.

A benchmark is a frozen dataclass `Axes`, whose fields are its flags and its keys in a plan, and a function
`problems(axes, job)` that lists `Problem`s without allocating anything.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Skip:
    """A declared requirement that is not met. An exception is never a skip."""

    reason: str


@dataclass(frozen=True)
class Verdict:
    """One rank's check. `fault` says what was wrong, or is None; `fields` go into the row."""

    fault: str | None
    fields: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """One variant, set up for one problem.

    `launch(i)` enqueues call number i on the current stream and is all that is timed; i lets it rotate operands.
    `check(run)` draws fresh inputs, poisons the outputs, calls `run()` and judges them. `run()` makes call number 0,
    as a graph replay when graphs are being timed, so `launch` must keep using the same memory.
    `companions` are timed in the same way, and each one's median is stored in the row under its key. One that
    several entries share is timed once.
    """

    launch: Callable[[int], None]
    check: Callable[[Callable[[], None]], Verdict]
    capturable: bool = True
    fields: Fields = field(default_factory=dict)
    companions: Mapping[str, Callable[[int], None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Contest:
    """A problem with its operands in memory.

    `enter(variant)` sets one variant up. `rates(median_us)` gives the figures that follow from a time. Each sample
    makes a whole number of `cycle` calls, the length of the operand rotation. Times are divided by `repeats`, for a
    call that does the measured thing several times over. `conclude(row)` gives figures that need the companions too.
    """

    enter: Callable[[str], Entry | Skip]
    rates: Callable[[float], Fields]
    cycle: int = 1
    repeats: int = 1
    conclude: Callable[[Fields], Fields] = lambda row: {}


@dataclass(frozen=True)
class Problem:
    """One point on a benchmark's axes, and the variants that compete on it.

    `fields` holds `benchmark` and the axes. `open()` allocates at most `bytes_needed` on each rank. A collective
    problem runs on all ranks and gives one row a variant, with the slowest rank's times. A `per_gpu` problem runs on
    one rank of each GPU, makes no MPI call, and gives one row a variant and GPU.
    """

    fields: Fields
    variants: tuple[str, ...]
    baselines: frozenset[str]
    bytes_needed: int
    open: Callable[[], AbstractContextManager[Contest]]
    per_gpu: bool = False

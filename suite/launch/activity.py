"""What a rank is doing, and what the ranks' answers say about a job that has stalled."""

import re
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from tilemark.suite.records.cases import group_by
from tilemark.suite.records.labels import list_label

_MOST_NAMED = 8
# A wait is told from the stack after the event, so that no timed call carries a marker.
_MPI_WAIT = re.compile(r"\.(Barrier|Allreduce|[Aa]llgather|[Bb]cast|gather|Send|Recv|Split\w*|Dup|Free|Allocate_\w+)\(")
_KERNEL_WAITS = {("gpu.py", "synchronize"), ("gpu.py", "to_host"), ("interpreter.py", "__call__")}


@dataclass
class Activity:
    """`slow` marks a phase whose length depends on the file system or on drawing, and not on the other ranks."""

    case: str = "no case"
    phase: str = "starting"
    slow: bool = True
    moved_at: float = field(default_factory=time.monotonic)
    on_change: Callable[[], None] = lambda: None

    def __str__(self) -> str:
        return f"{self.case}, while {self.phase}"

    def enter(self, phase: str, *, slow: bool = False) -> None:
        self.beat()
        self.phase, self.slow = phase, slow
        self.on_change()

    def beat(self) -> None:
        self.moved_at = time.monotonic()


@dataclass(frozen=True)
class Whereabouts:
    """A rank's answer when asked. `waits_for` is None unless it is blocked in MPI or on a kernel."""

    doing: str
    idle_s: float
    slow: bool
    waits_for: str | None
    line: str


def whereabouts(activity: Activity, frame: FrameType) -> Whereabouts:
    stack = traceback.extract_stack(frame)
    waits_for = "MPI" if _MPI_WAIT.search(stack[-1].line or "") else None
    if any((Path(call.filename).name, call.name) in _KERNEL_WAITS for call in stack):
        waits_for = "a kernel"
    line = f"{Path(stack[-1].filename).name}:{stack[-1].lineno} in {stack[-1].name}"
    idle_s = time.monotonic() - activity.moved_at
    return Whereabouts(str(activity), idle_s, activity.slow, waits_for, line)


def ranks_label(ranks: Iterable[int]) -> str:
    names = list(map(str, sorted(ranks)))
    return f"rank{'s' * (len(names) > 1)} {list_label(names, _MOST_NAMED)}"


def absent_ranks(answers: Mapping[int, Whereabouts], size: int) -> list[int]:
    return [rank for rank in range(size) if rank not in answers or answers[rank].waits_for is None]


def describe_ranks(ranks: Iterable[int], answers: Mapping[int, Whereabouts], hosts: Mapping[int, str]) -> list[str]:
    """A line for each of the first few states that these ranks are in."""

    def state(rank: int) -> str:
        if (answer := answers.get(rank)) is None:
            return "no answer: stopped, dead or cut off"
        where = f"waiting for {answer.waits_for}" if answer.waits_for else f"at {answer.line}"
        return f"{where} ({answer.doing})"

    lines = []
    for text, alike in list(group_by(ranks, state).items())[:_MOST_NAMED]:
        nodes = list_label(list(dict.fromkeys(hosts[rank] for rank in alike)), _MOST_NAMED)
        lines.append(f"  {ranks_label(alike)} on {nodes}: {text}")
    return lines


def describe_stall(answers: Mapping[int, Whereabouts], hosts: Mapping[int, str], limit_s: float) -> str:
    """`hosts` has every rank of the job, and `answers` those that replied."""
    absent = absent_ranks(answers, len(hosts))
    who = f"{ranks_label(absent)} did not arrive" if absent else "every rank is waiting"
    witness = min(answers.keys() & absent or answers)
    heading = f"{answers[witness].doing}: no progress in {limit_s:g} s (--timeout); {who}"
    return "\n".join([heading, *describe_ranks([*absent, *sorted(hosts.keys() - absent)], answers, hosts)])

"""Run one problem: set each variant up, check it, time it beside the others, and check it again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tilemark.suite.measuring.problem import Contest, Entry, Problem, Skip
from tilemark.suite.measuring.timer import Rival, Timer

Row = dict[str, Any]


@dataclass
class _Case:
    row: Row
    entry: Entry
    # The variant itself, then its companions.
    rivals: list[Rival]


def _passes(case: _Case, timer: Timer, when: str) -> bool:
    """Check on every rank. One wrong rank fails the case."""
    from mpi4py import MPI

    verdict = case.entry.check(case.rivals[0].run_once)
    timer.beat()
    case.row.update(verdict.fields)
    # A timer may serve just a pair of ranks, which users know by their numbers in the job.
    faults = dict(timer.comm.allgather((MPI.COMM_WORLD.rank, verdict.fault)))
    wrong = [rank for rank, fault in faults.items() if fault]
    if wrong:
        where = f"rank {wrong[0]}: " if timer.comm.size > 1 else ""
        others = f"; {len(wrong) - 1} more of the ranks were wrong too" if len(wrong) > 1 else ""
        case.row.update(status="wrong", reason=f"{when} timing, {where}{faults[wrong[0]]}{others}")
    return not wrong


def _enter(contest: Contest, row: Row, timer: Timer, rival_of: Callable[..., Rival]) -> _Case | None:
    entry = contest.enter(row["variant"])
    answers = timer.comm.allgather(entry if isinstance(entry, Skip) else entry.capturable)
    if skips := [answer for answer in answers if isinstance(answer, Skip)]:
        row.update(status="skipped", reason=skips[0].reason)
        return None
    assert isinstance(entry, Entry)
    rivals = [rival_of(launch, all(answers)) for launch in (entry.launch, *entry.companions.values())]
    row.update(entry.fields, mode=rivals[0].mode)
    return _Case(row, entry, rivals)


def run_contest(problem: Problem, rows: list[Row], timer: Timer, phase: Callable[[str], None]) -> None:
    """Fill in each variant's row. A row still has no `status` if an exception cut its case short."""
    phase("allocating")
    with problem.open() as contest:
        cases, rival_of = [], cache(timer.rival)
        for row in rows:
            phase(f"setting up {row['variant']}")
            if case := _enter(contest, row, timer, rival_of):
                phase(f"checking {row['variant']}")
                if _passes(case, timer, "before"):
                    cases.append(case)
        phase("timing")
        rivals = list(dict.fromkeys(rival for case in cases for rival in case.rivals))
        timings = dict(zip(rivals, timer.measure(rivals, contest.cycle), strict=True))
        for case in cases:
            timing, *others = (timings[rival] for rival in case.rivals)
            companions = {name: round(x.median_us, 4) for name, x in zip(case.entry.companions, others, strict=True)}
            phase(f"checking {case.row['variant']} again")
            if _passes(case, timer, "after"):
                median_us = timing.median_us / contest.repeats
                case.row.update(
                    status="ok",
                    median_us=round(median_us, 4),
                    samples_us=[round(sample / contest.repeats, 4) for sample in timing.samples_us],
                    calls_per_sample=timing.calls,
                    **companions,
                    **contest.rates(median_us),
                    **timer.conditions(timing),
                )
                case.row.update(contest.conclude(case.row))
        phase("freeing")

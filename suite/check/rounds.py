"""Measure the rounds of a check on the job's ranks, and store their rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.peer_buffer import PeerBuffer
from tilemark.suite import terminal
from tilemark.suite.benchmarks.pattern import GUARD_ELEMENTS
from tilemark.suite.check import probes
from tilemark.suite.check.schedule import TESTS, Part, Round, schedule
from tilemark.suite.check.verdict import Criteria, Reading, Verdict, examine
from tilemark.suite.errors import UsageError
from tilemark.suite.folder import Folder
from tilemark.suite.job import Job
from tilemark.suite.launch.roll_call import on_first_rank
from tilemark.suite.measuring.contest import run_contest
from tilemark.suite.measuring.problem import Problem
from tilemark.suite.records import Row
from tilemark.suite.runner import blank_rows, fits, run_alone, run_problem

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# A process can lose its core for this long, which on the CPU back end says nothing about the part being timed.
_SCHEDULER_NOISE_US = 50_000
_LONGEST_S = 7 * 86_400


@dataclass(frozen=True)
class Options:
    """None stands for the back end's default. `tolerance` is in percent."""

    seconds: float | None = None
    soak_seconds: float | None = None
    size_bytes: int | None = None
    tolerance: float | None = None
    all_pairs: bool = False
    floors: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        limits = {"--seconds": (self.seconds, 0, _LONGEST_S), "--soak-seconds": (self.soak_seconds, 0, _LONGEST_S)}
        limits |= {"--size": (self.size_bytes, 2**10, 2**32), "--tolerance": (self.tolerance, 1, 99)}
        for flag, (value, least, most) in limits.items():
            if value is not None and not least <= value <= most:
                raise UsageError(f"{flag}: expected {least} to {most}, got {value}")
        for test, floor in self.floors.items():
            if not 0 < floor < math.inf:
                raise UsageError(f"--min-{test}: expected a rate above 0, got {floor}")


@dataclass(frozen=True)
class Setup:
    """The options with the back end's defaults filled in."""

    seconds: float
    soak_seconds: float
    size_bytes: int
    tolerance: float
    all_pairs: bool
    floors: Mapping[str, float]


def set_up(options: Options, job: Job) -> Setup:
    defaults = Setup(10, 30, 2**28, 10, False, {}) if job.device.capability else Setup(0, 1, 2**16, 80, False, {})
    setup = replace(defaults, **{name: value for name, value in vars(options).items() if value is not None})
    tests = schedule(job.team.topology, setup.size_bytes)
    if absent := [test for test in setup.floors if test not in tests]:
        needs = "two ranks on a node" if absent[0] == "link" else "two nodes"
        raise UsageError(f"--min-{absent[0]} cannot be checked: that test needs {needs}")
    return setup


def _reading(part: Part, row: Row) -> Reading:
    if row["status"] != "ok":
        return Reading(row["status"], detail=row["reason"])
    state = [f"{row[name]:.0f} {unit}" for name, unit in (("sm_clock_mhz", "MHz"), ("power_w", "W")) if row.get(name)]
    state += [f"throttled by {' and '.join(row['throttle'])}"] if row.get("throttle") else []
    return Reading("ok", row[TESTS[part.test].figure], row["median_us"], ", ".join(state))


def _name(part: Part, number: int) -> str:
    """Tells a row from all others of the check, so that a resumed check finds it."""
    where = part.kind if TESTS[part.test].whole_job else f"{part.source}>{part.target}"
    return f"{part.test} {where}, pass {number}"


@dataclass(frozen=True)
class _Rounds:
    """`stored` is kept on rank 0. `soak_seconds` is each size's share."""

    job: Job
    setup: Setup
    folder: Folder
    buffers: tuple[PeerBuffer, PeerBuffer]
    stored: dict[str, Row]
    soak_seconds: float

    def _named(self, problem: Problem, part: Part, number: int) -> Problem:
        return replace(problem, fields={**problem.fields, "check": _name(part, number)})

    def _run_part(self, part: Part, pair: "Intracomm", number: int) -> list[Row]:
        job = self.job
        problem = (
            probes.gemm_problem(job) if part.test == "gemm" else probes.transfer_problem(job, part, pair, *self.buffers)
        )
        rows = blank_rows(job, self._named(problem, part, number))
        job.activity.case = f"check {_name(part, number)}"
        if pair.size > 1:
            run_contest(problem, rows, probes.sustained_timer(job, pair, 0), job.activity.enter)
        elif fits(problem, rows, job.device.free_bytes()):
            run_alone(job, problem, rows, probes.sustained_timer(job, pair, self.setup.seconds))
            # Hands pooled memory back, for the next rank on this card.
            job.device.free_bytes()
        return [*rows] if pair.rank == 0 else []

    def _run(self, parts: Round, number: int) -> list[Row]:
        """Collective. Rank 0 gets the rows."""
        job, comm = self.job, self.job.team.comm
        if TESTS[parts[0].test].whole_job:
            problem = probes.soak_problem(job, parts[0].size_bytes, self.soak_seconds)
            return [*run_problem(job, self._named(problem, parts[0], number))]
        job.activity.case = f"check {parts[0].test}, pass {number}"
        job.enter_phase("pairing ranks")
        part = next((part for part in parts if comm.rank in (part.source, part.target)), None)
        pair = cast(
            "Intracomm", comm.Split(part.source if part else comm.size, part is not None and comm.rank != part.source)
        )
        rows = self._run_part(part, pair, number) if part else []
        job.activity.enter("waiting for the rest of the round")
        pair.Free()
        job.enter_phase("collecting the round")
        return [row for theirs in comm.gather(rows) or [] for row in theirs]

    def measure(self, parts: Round, number: int) -> dict[Part, Reading]:
        """Collective. Every rank gets the same readings, and so takes the same decisions."""
        comm, names = self.job.team.comm, [_name(part, number) for part in parts]
        if on_first_rank(comm, lambda: not all(name in self.stored for name in names)):
            rows = [row for row in self._run(parts, number) if row["check"] not in self.stored]
            self.folder.store(rows)
            self.stored.update((row["check"], row) for row in rows)
        readings = on_first_rank(
            comm, lambda: [_reading(part, self.stored[name]) for part, name in zip(parts, names, strict=True)]
        )
        return dict(zip(parts, readings, strict=True))


def allocate_buffers(job: Job, setup: Setup) -> tuple[PeerBuffer, PeerBuffer]:
    """Collective. Every transfer uses the same two, whatever the size of the job. They go when the team closes."""
    count = setup.size_bytes // 4 + GUARD_ELEMENTS
    try:
        return job.team.allocate(count, np.float32), job.team.allocate(count, np.float32)
    except InvalidArgumentError as error:
        raise UsageError(f"{error}; give a smaller --size") from error


def run_check(job: Job, setup: Setup, buffers: tuple[PeerBuffer, PeerBuffer], folder: Folder) -> Verdict:
    """Collective."""
    tests = schedule(job.team.topology, setup.size_bytes, setup.all_pairs)
    soaks = sum(len(rounds) for test, rounds in tests.items() if TESTS[test].whole_job)
    stored = {row["check"]: row for row in folder.rows if "check" in row}
    rounds = _Rounds(job, setup, folder, buffers, stored, setup.soak_seconds / soaks)
    criteria = Criteria(setup.tolerance / 100, setup.floors, 0 if job.device.capability else _SCHEDULER_NOISE_US)
    with terminal.progress(len(tests), job.team.rank == 0) as advance:

        def measure(parts: Round, number: int) -> dict[Part, Reading]:
            readings = rounds.measure(parts, number)
            if number == 1 and parts is tests[parts[0].test][-1]:
                advance(parts[0].test)
            return readings

        return examine(job.team.topology.places, tests, measure, criteria)

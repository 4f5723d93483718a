"""Run a plan: each problem in turn, with its rows stored as soon as it ends."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from tilemark.kernels.errors import TilemarkError
from tilemark.suite import terminal
from tilemark.suite.benchmarks.table import BENCHMARKS
from tilemark.suite.errors import Status, UsageError, known
from tilemark.suite.job import Job
from tilemark.suite.machine import describe_machine
from tilemark.suite.measuring.contest import Row, run_contest
from tilemark.suite.measuring.problem import Problem
from tilemark.suite.plan import Plan
from tilemark.suite.records import ResultsWriter, axes, writing_to
from tilemark.suite.records.cases import FAILED
from tilemark.suite.records.labels import axes_label

# Left free for graphs, kernels and libraries' own buffers.
_RESERVED_SHARE = 0.05


def _blank_rows(job: Job, problem: Problem) -> list[Row]:
    where = {"rank": job.team.rank, "gpu": job.gpu} if problem.per_gpu else {}
    return [
        {
            **problem.fields,
            "variant": variant,
            "baseline": variant in problem.baselines,
            "ranks": job.team.size,
            # With no GPU, MPI is the one thing that does not run in the interpreter.
            "timing": "cpu" if job.timing == "emulated" and variant == "mpi" else job.timing,
            **({"sm_count": job.device.sm_count} if job.device.capability else {}),
            **{name: value for name, value in where.items() if value is not None},
        }
        for variant in problem.variants
    ]


def _mark_unfinished(rows: list[Row], status: str, reason: str) -> None:
    for row in rows:
        if "status" not in row:
            row.update(status=status, reason=reason)


def _run_on_each_gpu(job: Job, problem: Problem, rows: list[Row]) -> list[Row]:
    """The first rank of each GPU has it alone. No rank waits inside the problem, so an exception ends only that."""
    team = job.team
    if team.topology.sharers(team.rank)[0] != team.rank:
        rows = []
    elif "status" not in rows[0]:
        try:
            run_contest(problem, rows, job.timer(alone=True), job.enter_phase)
        except Exception as error:
            traceback.print_exc()
            _mark_unfinished(rows, "error", f"while {job.phase}: {type(error).__name__}: {error}")
    job.enter_phase("waiting for the other GPUs")
    return [row for theirs in team.comm.allgather(rows) for row in theirs]


def run_problem(job: Job, problem: Problem) -> list[Row]:
    """Collective. Every rank returns the same cases."""
    job.case = f"{problem.fields['benchmark']} {axes_label(axes(problem.fields))}"
    job.enter_phase("budgeting memory")
    rows = _blank_rows(job, problem)
    free = int(job.team.world.available_bytes(alone=problem.per_gpu) * (1 - _RESERVED_SHARE))
    if problem.bytes_needed > free:
        _mark_unfinished(rows, "skipped", f"needs {problem.bytes_needed} bytes on each rank, and {free} are free")
    if problem.per_gpu:
        return _run_on_each_gpu(job, problem, rows)
    if "status" not in rows[0]:
        run_contest(problem, rows, job.timer(), job.enter_phase)
    return rows


@contextmanager
def ending_the_job_on_error(job: Job) -> Iterator[None]:
    """The other ranks may be waiting for this one, so an exception must take them all down."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if not isinstance(error, TilemarkError):
            traceback.print_exc()
        print(f"tilemark: rank {job.team.rank}, {job.case}, while {job.phase}: {error}", file=sys.stderr, flush=True)
        job.team.comm.Abort(Status.FAILED)


@contextmanager
def _results(job: Job, plan: Plan, out: Path) -> Iterator[Callable[[Row], None]]:
    """Rank 0 writes. If it cannot, every rank says so."""
    run = {
        "tilemark": version("tilemark"),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": ["tilemark", *sys.argv[1:]],
        "plan": plan.as_dict(),
        **describe_machine(job),
    }
    writer, refusal = None, None
    with ExitStack() as stack:
        if job.team.rank == 0:
            try:
                writer = stack.enter_context(ResultsWriter(out, run))
                with writing_to(out):
                    (out / "plan.toml").write_text(plan.as_toml(), encoding="utf-8")
                terminal.print_header(run)
            except UsageError as error:
                refusal = str(error)
        if refusal := job.team.comm.bcast(refusal):
            raise UsageError(refusal)
        yield writer.append if writer else lambda _: None


def narrowed(plan: Plan, job: Job, variants: tuple[str, ...]) -> Plan:
    """Keep only some variants of a plan, and only the steps that have one of them."""
    offered = [
        dict.fromkeys(name for problem in BENCHMARKS[benchmark].module.problems(step, job) for name in problem.variants)
        for benchmark, step in plan.steps
    ]
    for variant in variants:
        known(variant, dict.fromkeys(name for names in offered for name in names), "variant")
    kept = [tuple(name for name in names if name in variants) for names in offered]
    steps = [(name, replace(step, variants=own)) for (name, step), own in zip(plan.steps, kept, strict=True) if own]
    return replace(plan, steps=tuple(steps))


def run_plan(job: Job, plan: Plan, out: Path) -> tuple[Status, list[Row]]:
    """Collective. Return the exit status and every case."""
    problems = [problem for name, step in plan.steps for problem in BENCHMARKS[name].module.problems(step, job)]
    if not problems:
        raise UsageError("the plan has no case that applies to this many ranks")
    rows: list[Row] = []
    with _results(job, plan, out) as store, terminal.progress(len(problems), job.team.rank == 0) as advance:
        for problem in problems:
            for row in run_problem(job, problem):
                store(row)
                rows.append(row)
            advance(job.case)
    return Status.FAILED if any(row["status"] in FAILED for row in rows) else Status.PASSED, rows

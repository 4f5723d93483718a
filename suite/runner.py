"""Run a plan: each problem in turn, with its rows stored as soon as it ends."""

import traceback
from collections import Counter
from dataclasses import replace

from tilemark.suite import terminal
from tilemark.suite.benchmarks.table import BENCHMARKS
from tilemark.suite.errors import Status, UsageError, known
from tilemark.suite.folder import Folder
from tilemark.suite.job import Job
from tilemark.suite.launch.roll_call import on_first_rank
from tilemark.suite.measuring.contest import Row, run_contest
from tilemark.suite.measuring.problem import Problem
from tilemark.suite.measuring.timer import Timer
from tilemark.suite.plan import Plan, require_within_limit
from tilemark.suite.records import Identity, axes, identity
from tilemark.suite.records.cases import FAILED
from tilemark.suite.records.labels import axes_label

# Left free for graphs, kernels and libraries' own buffers.
_RESERVED_SHARE = 0.05


def blank_rows(job: Job, problem: Problem) -> list[Row]:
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


def run_alone(job: Job, problem: Problem, rows: list[Row], timer: Timer) -> None:
    """No rank waits for this one inside the problem, so an exception ends only that."""
    try:
        run_contest(problem, rows, timer, job.activity.enter)
    except Exception as error:
        traceback.print_exc()
        _mark_unfinished(rows, "error", f"while {job.activity.phase}: {type(error).__name__}: {error}")


def name_case(job: Job, problem: Problem) -> None:
    job.activity.case = f"{problem.fields['benchmark']} {axes_label(axes(problem.fields))}"


def fits(problem: Problem, rows: list[Row], available_bytes: int) -> bool:
    """Skip the rows of a problem that does not fit. No smaller size takes its place."""
    free = int(available_bytes * (1 - _RESERVED_SHARE))
    if problem.bytes_needed > free:
        _mark_unfinished(rows, "skipped", f"needs {problem.bytes_needed} bytes on each rank, and {free} are free")
    return problem.bytes_needed <= free


def run_problem(job: Job, problem: Problem) -> list[Row]:
    """Collective. Every rank returns the same cases."""
    team = job.team
    name_case(job, problem)
    job.enter_phase("budgeting memory")
    rows = blank_rows(job, problem)
    runs = fits(problem, rows, team.world.available_bytes(alone=problem.per_gpu))
    if problem.per_gpu:
        if team.rank not in job.first_rank_of_each_gpu:
            rows = []
        elif runs:
            run_alone(job, problem, rows, job.timer(alone=True))
        job.activity.enter("waiting for the other GPUs")
        # A signal may have killed a compiler, and the error row from that must not be stored.
        job.enter_phase("collecting each GPU's rows")
        return [row for theirs in team.comm.allgather(rows) for row in theirs]
    if runs:
        job.open_rows = rows
        run_contest(problem, rows, job.timer(), job.enter_phase)
        job.open_rows = []
    return rows


def rows_cut_short(rows: list[Row], phase: str, reason: str) -> list[Row]:
    """What to store of a case when the job ends in this phase. Variants that had no part in it stay missing."""
    unfinished = [row for row in rows if "status" not in row]
    blamed = [row for row in unfinished if row["variant"] in phase.split()] or unfinished
    return [row for row in rows if "status" in row] + [row | {"status": "error", "reason": reason} for row in blamed]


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


def _claim_stored(problem: Problem, job: Job, stored: Counter[Identity]) -> set[Identity]:
    """Take out of `stored` the rows that this problem has already given. A plan may hold the same problem twice."""
    claimed = {case for variant in problem.variants for case in _cases(problem, variant, job) if stored[case] > 0}
    stored.subtract(claimed)
    return claimed


def _cases(problem: Problem, variant: str, job: Job) -> set[Identity]:
    places = [{"rank": rank} for rank in job.first_rank_of_each_gpu] if problem.per_gpu else [{}]
    return {identity({**problem.fields, "variant": variant, **place}) for place in places}


def list_problems(job: Job, plan: Plan) -> list[Problem]:
    problems: list[Problem] = []
    for name, step in plan.steps:
        problems += BENCHMARKS[name].module.problems(step, job)
        require_within_limit(len(problems))
    if not problems:
        raise UsageError("the plan has no case that applies to this many ranks")
    return problems


def run_problems(job: Job, problems: list[Problem], folder: Folder) -> Status:
    """Collective. Run what the folder does not hold yet."""
    stored = on_first_rank(job.team.comm, lambda: Counter(map(identity, folder.rows)))
    missing = []
    for problem in problems:
        done = _claim_stored(problem, job, stored) if stored else set()
        if variants := tuple(name for name in problem.variants if not done or not done >= _cases(problem, name, job)):
            missing.append((replace(problem, variants=variants), done))
    with terminal.progress(len(missing), job.team.rank == 0) as advance:
        for problem, done in missing:
            folder.store([row for row in run_problem(job, problem) if identity(row) not in done])
            advance(job.case)
    failed = on_first_rank(job.team.comm, lambda: any(row["status"] in FAILED for row in folder.rows))
    return Status.FAILED if failed else Status.PASSED

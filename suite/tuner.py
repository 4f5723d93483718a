"""`--tune`: try variants in many launch shapes, and keep for `auto` the fastest that passed its checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tilemark.kernels.allreduce.launching import Shape
from tilemark.kernels.allreduce.request import DTYPES, Request
from tilemark.kernels.allreduce.tuning import Choice, Kind, TunedTable
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.runtime.arrays import describe
from tilemark.suite import terminal
from tilemark.suite.benchmarks import allreduce
from tilemark.suite.errors import UsageError
from tilemark.suite.job import Job
from tilemark.suite.launch.roll_call import on_first_rank
from tilemark.suite.measuring.problem import Contest, Entry, Fields, Problem
from tilemark.suite.records import writing_to
from tilemark.suite.runner import run_problem

_SHAPES = tuple(
    Shape(warps, unroll, blocks_per_sm)
    for warps, unroll, blocks_per_sm in [(2, 1, 4), (4, 1, 4), (8, 1, 2), (16, 1, 1), (4, 2, 4), (8, 2, 2), (8, 4, 2)]
)
# Variants this close to the fastest, in their default shapes, are tried in the others.
_CONTENDER = 1.3


@contextmanager
def _open(job: Job, case: Fields, choices: dict[str, Choice]) -> Iterator[Contest]:
    with allreduce.operands(job.team, case) as arrays:
        request = Request(describe(arrays[0]), describe(arrays[1]), case["op"])

        def enter(name: str) -> Entry:
            choice = choices[name]
            prepared = job.team.calls.prepare(request.source, request.target, request.op, choice.variant, choice.shape)
            return allreduce.entry(job.team, request, prepared)

        yield Contest(enter, lambda _: {})


def _race(job: Job, case: Fields, candidates: list[Choice]) -> dict[Choice, float]:
    """Return the time of each candidate that was right before and after timing."""
    choices = {f"{choice.variant} ({choice.shape})": choice for choice in candidates}
    problem = Problem(case, tuple(choices), frozenset(), 2 * case["size_bytes"], partial(_open, job, case, choices))
    return {choices[row["variant"]]: row["median_us"] for row in run_problem(job, problem) if row["status"] == "ok"}


def _best(job: Job, case: Fields, variants: list[str]) -> Choice | None:
    team = job.team
    defaults = [
        Choice(name, FLAT_VARIANTS[name].shape(team.size, team.sm_count, case["size_bytes"])) for name in variants
    ]
    times = _race(job, case, defaults)
    close = [choice for choice, time in times.items() if time <= _CONTENDER * min(times.values())]
    # The interpreter has no launch shapes.
    if close and job.device.capability:
        times = _race(job, case, [*close, *(Choice(choice.variant, shape) for choice in close for shape in _SHAPES)])
    return min(times, key=times.__getitem__, default=None)


def _save(table: TunedTable) -> None:
    try:
        with writing_to(table.path):
            table.save()
    except UsageError as error:
        raise UsageError(f"{error}; set XDG_CACHE_HOME to a folder that can be written") from error
    print(f"tuning table: {table.path}")


def tune(job: Job, axes: allreduce.Axes) -> None:
    """Collective. Tune every case of a sweep, and store the table for later jobs on the same ranks and GPUs."""
    team, table = job.team, job.team.calls.table
    if len(team.topology.domains) > 1:
        raise UsageError("--tune needs one peer domain: across domains `auto` is always `hierarchical`")
    named = [name for name in FLAT_VARIANTS if name in axes.variants] or list(FLAT_VARIANTS)
    variants = [name for name in named if FLAT_VARIANTS[name].unmet(team) is None]
    cases = list(allreduce.cases(axes, job))
    with terminal.progress(len(cases), team.rank == 0) as advance:
        for case in cases:
            kind = Kind(DTYPES[case["dtype"]].name, case["op"], case["in_place"], case["memory"] == "symmetric")
            table.choices.pop((kind, case["size_bytes"]), None)
            if best := _best(job, case, variants):
                table.choices[kind, case["size_bytes"]] = best
            advance(f"tuned {job.case}: {f'{best.variant}, {best.shape}' if best else 'nothing passed'}")
    team.calls.forget()
    on_first_rank(team.comm, partial(_save, table))

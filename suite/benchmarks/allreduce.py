"""The allreduce benchmark."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tilemark.kernels.allreduce import calls
from tilemark.kernels.allreduce.baselines.table import BASELINES
from tilemark.kernels.allreduce.request import DTYPES, Prepared, Request, window
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.runtime.arrays import describe
from tilemark.kernels.runtime.team import Team
from tilemark.suite.benchmarks.collective_check import CollectiveCheck
from tilemark.suite.benchmarks.links import allreduce_limit_us
from tilemark.suite.benchmarks.pattern import GUARD_ELEMENTS, Sources, flat_region
from tilemark.suite.benchmarks.reduction_axes import op_names, type_names
from tilemark.suite.errors import UsageError, known
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Fields, Problem, Skip
from tilemark.suite.records import bus_factor
from tilemark.suite.sizes import parse_size, sweep_sizes

_PLACEMENTS = {"out": (False,), "in": (True,), "both": (False, True)}


@dataclass(frozen=True)
class Axes:
    """`sizes` replaces the sweep. No `variants` means all of them, and every baseline."""

    minbytes: str | int | None = None
    maxbytes: str | int | None = None
    stepfactor: int | None = None
    stepbytes: str | int | None = None
    sizes: tuple[str | int, ...] = ()
    dtypes: tuple[str, ...] = ("fp32",)
    ops: tuple[str, ...] = ("sum",)
    placement: str = "out"
    memory: tuple[str, ...] = ("symmetric",)
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.sizes and (self.minbytes, self.maxbytes, self.stepfactor, self.stepbytes) != (None,) * 4:
            raise UsageError("give sizes or a sweep, not both")
        known(self.placement, _PLACEMENTS, "placement")
        for memory in self.memory:
            known(memory, ("symmetric", "ordinary"), "memory")
        for variant in self.variants:
            known(variant, [*calls.VARIANTS, *BASELINES], "variant")
        op_names(self.ops)
        smallest = min(self.all_sizes(on_gpu=True))
        for dtype in type_names(self.dtypes):
            if smallest < DTYPES[dtype].itemsize:
                raise UsageError(f"a size of {smallest} B holds no {dtype} element")

    def all_sizes(self, on_gpu: bool) -> list[int]:
        if self.sizes:
            return [parse_size(size, "sizes") for size in self.sizes]
        last = None if self.maxbytes is None else parse_size(self.maxbytes, "maxbytes (-e)")
        first = min(1024, last or 1024) if self.minbytes is None else parse_size(self.minbytes, "minbytes (-b)")
        step = None if self.stepbytes is None else parse_size(self.stepbytes, "stepbytes (-i)")
        return sweep_sizes(first, last or max(first, 2**25 if on_gpu else 2**16), self.stepfactor, step)


@contextmanager
def operands(team: Team, case: Fields) -> Iterator[tuple[Any, Any]]:
    """Allocate a case's input and output, each followed by guard elements."""
    dtype = DTYPES[case["dtype"]]
    stored = case["count"] + GUARD_ELEMENTS
    with ExitStack() as buffers:
        arrays = [
            buffers.enter_context(team.allocate(stored, dtype)).array
            if case["memory"] == "symmetric"
            else team.device.xp.empty(stored * dtype.itemsize, np.uint8).view(dtype)
            for _ in range(1 if case["in_place"] else 2)
        ]
        yield arrays[0][: case["count"]], arrays[-1][: case["count"]]


def entry(team: Team, request: Request, prepared: Prepared, launch: Callable[[int], None] | None = None) -> Entry:
    request = prepared.operands or request
    region = flat_region(request.count)
    source, target = window(request.source, 0, region.total), window(request.target, 0, region.total)
    check = CollectiveCheck(team, source, region, target, region, Sources(0, team.size), request.op)
    fields = {"route": prepared.route} if prepared.route else {}
    return Entry(launch or (lambda _: prepared.launch(None)), check, prepared.capturable, fields)


def _enter(team: Team, source: Any, target: Any, op: str, variant: str) -> Entry | Skip:
    request = Request(describe(source), describe(target), op)
    if baseline := BASELINES.get(variant):
        reason = baseline.unmet(team, request)
        return Skip(reason) if reason else entry(team, request, baseline.prepare(team, request))
    if reason := calls.unmet(team, variant):
        return Skip(reason)
    out = None if request.in_place else target

    def launch(_: int) -> None:
        # The public call, so that eager timing holds its host cost.
        team.allreduce(source, op, out=out, variant=variant)

    return entry(team, request, team.calls.prepare(request.source, request.target, op, variant), launch)


def rates(team: Team, size_bytes: int, limit_us: float | None, median_us: float) -> Fields:
    algbw = size_bytes / median_us / 1e3
    figures = {"algbw_gbps": algbw, "busbw_gbps": algbw * bus_factor(team.size)}
    return figures | ({"limit_us": limit_us, "limit_share": limit_us / median_us} if limit_us else {})


def _share_compiling(team: Team, request: Request, variants: tuple[str, ...]) -> None:
    """The ranks of a node share a kernel cache, so each compiles a few variants for all of them."""
    node = team.world.node
    runnable = [name for name in variants if name in FLAT_VARIANTS and calls.unmet(team, name) is None]
    for variant in runnable[node.rank :: node.size]:
        team.calls.prepare(request.source, request.target, request.op, variant)
    node.Barrier()


@contextmanager
def _open(job: Job, case: Fields, variants: tuple[str, ...]) -> Iterator[Contest]:
    with operands(job.team, case) as (source, target):
        request = Request(describe(source), describe(target), case["op"])
        _share_compiling(job.team, request, variants)
        limit_us = allreduce_limit_us(job, request)
        yield Contest(
            partial(_enter, job.team, source, target, case["op"]),
            partial(rates, job.team, case["size_bytes"], limit_us),
        )


def cases(axes: Axes, job: Job) -> Iterator[Fields]:
    """A size that is not a whole number of elements is rounded down, as nccl-tests does."""
    sizes = axes.all_sizes(bool(job.device.capability))
    for dtype, op, in_place, memory in product(
        type_names(axes.dtypes), op_names(axes.ops), _PLACEMENTS[axes.placement], dict.fromkeys(axes.memory)
    ):
        itemsize = DTYPES[dtype].itemsize
        for count in dict.fromkeys(size // itemsize for size in sizes):
            sized = {"benchmark": "allreduce", "size_bytes": count * itemsize, "count": count}
            yield sized | {"dtype": dtype, "op": op, "in_place": in_place, "memory": memory}


def problems(axes: Axes, job: Job) -> list[Problem]:
    variants = tuple(dict.fromkeys(axes.variants or [*calls.VARIANTS, *BASELINES]))
    # Two arrays, and torch's own copy of the input.
    copies = 2 + any(variant.startswith("torch_") for variant in variants)
    return [
        Problem(case, variants, frozenset(BASELINES), copies * case["size_bytes"], partial(_open, job, case, variants))
        for case in cases(axes, job)
    ]

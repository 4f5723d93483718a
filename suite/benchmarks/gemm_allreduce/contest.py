"""Set one layer up: our variants and the vendors' path, on the same operands and under the same check."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tilemark.kernels import scaled_mm, scaled_mm_allreduce
from tilemark.kernels.fused.variants import SUMMARIES, allreduce_of, variants_of
from tilemark.kernels.gemm.recipes import BF16, round_up
from tilemark.kernels.runtime.arrays import describe
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.checking import Findings, tolerance_of
from tilemark.suite.benchmarks.gemm.operands import ROW_MULTIPLES, Operands
from tilemark.suite.benchmarks.gemm.rivals import nearest_rows, rotating, route_fields
from tilemark.suite.benchmarks.gemm_allreduce.axes import BASELINES, Axes
from tilemark.suite.benchmarks.gemm_allreduce.checking import SumChecker
from tilemark.suite.benchmarks.gemm_allreduce.vendors import reducing, vendor_path
from tilemark.suite.benchmarks.links import COPY_BYTES, copy_gbps_of_each_rank
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Fields, Problem, Skip, Verdict

Launch = Callable[[int], None]


class _Layer:
    """One case in memory. `outputs` are two symmetric arrays, with room for a baseline's rows of padding."""

    def __init__(self, job: Job, case: Case, outputs: Any) -> None:
        self.job, self.team, self.case, self.outputs = job, job.team, case, outputs
        self.operands = Operands(case, job.device)
        self.checker = SumChecker(self.operands, job.team)
        self.out = outputs[0, : case.m]
        self.problem = replace(self.operands.activations(case.m).problems[0], out=describe(self.out))
        # Every variant of ours has the same parts, which are then timed once.
        self.parts = {"gemm_us": self._calling(scaled_mm), "allreduce_us": lambda _: self.team.allreduce(self.out)}

    def _calling(self, function: Callable[..., Any]) -> Launch:
        """The public call, so that eager timing holds its host cost."""
        return rotating(self.operands.calls(function, self.out))

    def _check(self, name: str, buffers: list[Any], around: Callable[..., None]) -> Callable[..., Verdict]:
        draws, findings, tolerance = itertools.count(1), Findings(name), tolerance_of(name, self.case)
        return lambda run: findings.add(
            self.checker.check(next(draws), partial(around, run), buffers, tolerance, name in BASELINES)
        )

    def _ours(self, name: str) -> Entry | Skip:
        team, variant = self.team, variants_of(self.team)[name]
        if reason := variant.unmet(self.problem, team.device):
            return Skip(reason)
        return Entry(
            self._calling(partial(scaled_mm_allreduce, team, variant=name)),
            self._check(name, [self.out], lambda run: run()),
            allreduce_of(team, self.problem).capturable,
            {"route": variant.prepare(self.problem, team.device).route},
            self.parts,
        )

    def _theirs(self, name: str) -> Entry | Skip:
        held, case = nearest_rows(name, self.operands), self.case
        skips: list[Skip | None] = self.team.comm.allgather(held if isinstance(held, Skip) else None)
        if skip := next(filter(None, skips), None):
            return skip
        assert not isinstance(held, Skip)
        path = vendor_path(self.job, name, held, case.m * case.n, *map(describe, self.outputs))
        buffers = [
            self.team.world.heap.view(array.address, path.operands.size_bytes).view(BF16).reshape(case.m, case.n)
            for array in (path.operands.source, path.operands.target)
        ]
        return Entry(
            path.launch,
            self._check(name, buffers, path.products[0].complete),
            path.reduction.capturable,
            route_fields(f"{path.products[0].route}, then {path.library}", held, case),
            {"gemm_us": rotating(path.products), "allreduce_us": reducing(path.reduction)},
        )

    def enter(self, name: str) -> Entry | Skip:
        return self._theirs(name) if name in BASELINES else self._ours(name)


def _rates(case: Case, limits: Fields, median_us: float) -> Fields:
    return {"size_bytes": case.m * case.n * BF16.itemsize, **case.rates(median_us), **limits}


def _hidden(row: Fields) -> Fields:
    return {"hidden_share": (row["gemm_us"] + row["allreduce_us"] - row["median_us"]) / row["allreduce_us"]}


@contextmanager
def _open(job: Job, case: Case) -> Iterator[Contest]:
    if reason := case.unmet(job.device):
        yield Contest(lambda _: Skip(reason), lambda _: {})
        return
    device, limits = job.device, {}
    if device.capability:
        limits = {"copy_gbps": copy_gbps_of_each_rank(job), "cold_weights": case.is_cold(device.l2_bytes)}
    with job.team.allocate((2, round_up(case.m, max(ROW_MULTIPLES)), case.n), BF16) as outputs:
        layer = _Layer(job, case, outputs.array)
        yield Contest(layer.enter, partial(_rates, case, limits), case.weight_copies(device.l2_bytes), conclude=_hidden)


def _bytes_needed(job: Job, case: Case) -> int:
    """Beyond a lone product's: three outputs, and the check's float64 sums."""
    if case.unmet(job.device):
        return 0
    return case.bytes_needed(job.device.l2_bytes) + 32 * case.m * case.n + 2 * COPY_BYTES * bool(job.device.capability)


def problems(axes: Axes, job: Job) -> list[Problem]:
    variants = tuple(dict.fromkeys(axes.variants or [*SUMMARIES, *BASELINES]))
    return [
        Problem(
            {**case.fields, "benchmark": "gemm-allreduce"},
            variants,
            frozenset(BASELINES),
            _bytes_needed(job, case),
            partial(_open, job, case),
        )
        for case in axes.cases(bool(job.device.capability), job.team.size)
    ]

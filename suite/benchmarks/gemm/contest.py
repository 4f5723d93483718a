"""Set one case up: our variants and the baselines, on the same operands and under the same check."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tilemark.kernels.gemm import scaled_grouped_mm, scaled_mm
from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.plan import Plan
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.axes import Axes
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.ceilings import BYTES_NEEDED, ceilings
from tilemark.suite.benchmarks.gemm.checking import Checker, Findings, tolerance_of
from tilemark.suite.benchmarks.gemm.operands import Activations, Operands, poison
from tilemark.suite.benchmarks.gemm.rivals import fastest_setting, nearest_rows, rotating, route_fields
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Fields, Problem, Skip, Verdict
from tilemark.suite.records.labels import UNQUANTISED

Rotation = tuple[Activations, Sequence[Plan | Prepared]]


def _ours(name: str, operands: Operands) -> Rotation | Skip:
    held, variant = operands.activations(operands.case.m), VARIANTS[name]
    if reason := variant.unmet(held.problems[0], operands.device):
        return Skip(reason)
    # Moved from the last copy, so that the checked call is made in the same way as the others.
    plan = variant.prepare(held.problems[-1], operands.device)
    return held, list(map(plan.relocated, held.problems))


def _theirs(name: str, operands: Operands) -> Rotation | Skip:
    held = nearest_rows(name, operands)
    return held if isinstance(held, Skip) else (held, fastest_setting(name, held, operands.case, operands.device))


def _enter(name: str, operands: Operands, checker: Checker, eager: bool) -> Entry | Skip:
    case = operands.case
    rotation = (_theirs if name in BASELINES else _ours)(name, operands)
    if isinstance(rotation, Skip):
        return rotation
    held, plans = rotation
    first, draws, findings = plans[0], itertools.count(1), Findings(name)
    # An eager call's time is mostly the host's, which has to be that of the public function.
    public = partial(scaled_grouped_mm if case.groups else scaled_mm, variant=name)
    launch = rotating(operands.calls(public, held.out) if eager and name in VARIANTS else plans)

    def with_quantize(call: int) -> None:
        held.quantize()
        launch(call)

    def check(run: Callable[[], None]) -> Verdict:
        checker.load(next(draws))
        poison(held.out)
        first.complete(run) if isinstance(first, Prepared) else run()
        return findings.add(checker.judge(held.out, tolerance_of(name, case)))

    companions = {} if name == UNQUANTISED else {"with_quantize_us": with_quantize}
    return Entry(launch, check, fields=route_fields(first.route, held, case), companions=companions)


def _rates(case: Case, limits: Fields, median_us: float) -> Fields:
    rates = {**case.rates(median_us), "intensity": case.flops / case.moved_bytes, **limits}
    if "peak_tflops" in limits:
        rates["roofline_share"] = max(rates["tflops"] / limits["peak_tflops"], rates["gbps"] / limits["copy_gbps"])
    return rates


@contextmanager
def open_contest(case: Case, device: Device, eager: bool = False) -> Iterator[Contest]:
    if reason := case.unmet(device):
        yield Contest(lambda _: Skip(reason), lambda _: {})
        return
    limits: dict[str, float] = ceilings(case, device)
    copies = case.weight_copies(device.l2_bytes)
    if device.capability:
        limits["cold_weights"] = case.is_cold(device.l2_bytes)
    operands = Operands(case, device)
    yield Contest(
        partial(_enter, operands=operands, checker=Checker(operands), eager=eager),
        partial(_rates, case, limits),
        copies,
    )


def problem_of(case: Case, variants: tuple[str, ...], device: Device, eager: bool = False) -> Problem:
    needed = (
        0 if case.unmet(device) else max(case.bytes_needed(device.l2_bytes), BYTES_NEEDED if device.capability else 0)
    )
    return Problem(
        case.fields, variants, frozenset(BASELINES), needed, partial(open_contest, case, device, eager), per_gpu=True
    )


def problems(axes: Axes, job: Job) -> list[Problem]:
    variants = tuple(dict.fromkeys(axes.variants or [*VARIANTS, *BASELINES]))
    return [
        problem_of(case, variants, job.device, job.settings.eager) for case in axes.cases(bool(job.device.capability))
    ]

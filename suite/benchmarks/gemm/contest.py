"""Set one case up: our variants and the baselines, on the same operands and under the same check."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.plan import Plan
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.recipes import FP32, round_up
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.axes import Axes
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.ceilings import BYTES_NEEDED, ceilings
from tilemark.suite.benchmarks.gemm.checking import ACCURATE_ACCUMULATION, ROUNDED_OPERANDS, Checker
from tilemark.suite.benchmarks.gemm.operands import ROW_MULTIPLES, Activations, Operands
from tilemark.suite.benchmarks.gemm.trials import trial_us
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Fields, Problem, Skip, Verdict

# The one baseline whose operands are not quantised.
_UNQUANTISED = "bf16"
Rotation = tuple[Activations, Sequence[Plan | Prepared]]
_chosen: dict[tuple[object, ...], int] = {}


def _ours(name: str, operands: Operands) -> Rotation | Skip:
    held, variant = operands.activations(operands.case.m), VARIANTS[name]
    if reason := variant.unmet(held.problems[0], operands.device):
        return Skip(reason)
    # Moved from the last copy, so that the checked call is made in the same way as the others.
    plan = variant.prepare(held.problems[-1], operands.device)
    return held, list(map(plan.relocated, held.problems))


def _fastest_setting(name: str, held: Activations, case: Case, device: Device) -> list[Prepared]:
    """Timed on these cold weights, unless an earlier case gave the baseline the same product to do."""
    settings = BASELINES[name].settings(held.problems, device)
    key = (name, device, case.m, case.n, case.k, case.groups, case.skew, name == _UNQUANTISED or case.recipe.name)
    if key in _chosen:
        return next(itertools.islice(settings, _chosen[key], None))
    offered = list(settings)
    times = trial_us(device, offered) if len(offered) > 1 else [0.0]
    _chosen[key] = times.index(min(times))
    return offered[_chosen[key]]


def _theirs(name: str, operands: Operands) -> Rotation | Skip:
    """A baseline at the nearest M that it takes."""
    case, device, reasons = operands.case, operands.device, []
    for multiple in (1,) if case.groups or not device.capability else (1, *ROW_MULTIPLES):
        held = operands.activations(round_up(case.m, multiple))
        if (reason := BASELINES[name].unmet(held.problems[0], device)) is None:
            return held, _fastest_setting(name, held, case, device)
        reasons.append(reason)
    return Skip(reasons[-1])


def _enter(name: str, operands: Operands, checker: Checker) -> Entry | Skip:
    case = operands.case
    rotation = (_theirs if name in BASELINES else _ours)(name, operands)
    if isinstance(rotation, Skip):
        return rotation
    held, plans = rotation
    first, rows, draws = plans[0], len(held.out), itertools.count(1)
    inexact = name == _UNQUANTISED and FP32 in case.recipe.scale_types
    found: dict[str, float] = {}

    def launch(call: int) -> None:
        plans[call % len(plans)]()

    def with_quantize(call: int) -> None:
        held.quantize()
        launch(call)

    def check(run: Callable[[], None]) -> Verdict:
        checker.load(next(draws))
        held.poison()
        first.complete(run) if isinstance(first, Prepared) else run()
        verdict = checker.judge(held.out, ROUNDED_OPERANDS if inexact else ACCURATE_ACCUMULATION)
        found.update(verdict.fields)
        if name == _UNQUANTISED:
            # Its operands were decoded, so this error would be the recipe's and not bf16's.
            found.pop("recipe_error", None)
        return Verdict(verdict.fault, dict(found))

    fields = (
        {"route": first.route} if rows == case.m else {"route": f"{first.route}, M padded to {rows}", "padded_m": rows}
    )
    companions = {} if name == _UNQUANTISED else {"with_quantize_us": with_quantize}
    return Entry(launch, check, fields=fields, companions=companions)


def _rates(case: Case, limits: Fields, median_us: float) -> Fields:
    tflops, gbps = case.flops / median_us / 1e6, case.moved_bytes / median_us / 1e3
    rates = {"tflops": tflops, "gbps": gbps, "intensity": case.flops / case.moved_bytes, **limits}
    if "peak_tflops" in limits:
        rates["roofline_share"] = max(tflops / limits["peak_tflops"], gbps / limits["copy_gbps"])
    return rates


@contextmanager
def open_contest(case: Case, device: Device) -> Iterator[Contest]:
    if reason := case.unmet(device):
        yield Contest(lambda _: Skip(reason), lambda _: {})
        return
    limits: dict[str, float] = ceilings(case, device)
    copies = case.weight_copies(device.l2_bytes)
    if device.capability:
        limits["cold_weights"] = copies * case.weight_bytes >= 2 * device.l2_bytes
    operands = Operands(case, device)
    yield Contest(partial(_enter, operands=operands, checker=Checker(operands)), partial(_rates, case, limits), copies)


def problem_of(case: Case, variants: tuple[str, ...], device: Device) -> Problem:
    needed = (
        0 if case.unmet(device) else max(case.bytes_needed(device.l2_bytes), BYTES_NEEDED if device.capability else 0)
    )
    return Problem(
        case.fields, variants, frozenset(BASELINES), needed, partial(open_contest, case, device), per_gpu=True
    )


def problems(axes: Axes, job: Job) -> list[Problem]:
    variants = tuple(dict.fromkeys(axes.variants or [*VARIANTS, *BASELINES]))
    return [problem_of(case, variants, job.device) for case in axes.cases(bool(job.device.capability))]

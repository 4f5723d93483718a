"""Give a baseline its best chance: the nearest M that it takes, and the fastest of its settings."""

import itertools
from collections.abc import Callable, Sequence

from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.recipes import round_up
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.operands import ROW_MULTIPLES, Activations, Operands
from tilemark.suite.benchmarks.gemm.trials import trial_us
from tilemark.suite.measuring.problem import Fields, Skip
from tilemark.suite.records.labels import UNQUANTISED

_chosen: dict[tuple[object, ...], int] = {}


def rotating(plans: Sequence[Callable[[], None]]) -> Callable[[int], None]:
    """Call number i takes copy i of the weights."""
    return lambda call: plans[call % len(plans)]()


def nearest_rows(name: str, operands: Operands) -> Activations | Skip:
    case, device, reasons = operands.case, operands.device, []
    for multiple in (1,) if case.groups or not device.capability else (1, *ROW_MULTIPLES):
        held = operands.activations(round_up(case.m, multiple))
        if (reason := BASELINES[name].unmet(held.problems[0], device)) is None:
            return held
        reasons.append(reason)
    return Skip(reasons[-1])


def route_fields(route: str, held: Activations, case: Case) -> Fields:
    rows = len(held.out)
    return {"route": route} if rows == case.m else {"route": f"{route}, M padded to {rows}", "padded_m": rows}


def fastest_setting(name: str, held: Activations, case: Case, device: Device) -> list[Prepared]:
    """Timed on these cold weights, unless an earlier case gave the baseline the same product to do."""
    settings = BASELINES[name].settings(held.problems, device)
    key = (name, device, case.m, case.n, case.k, case.groups, case.skew, name == UNQUANTISED or case.recipe.name)
    if key in _chosen:
        return next(itertools.islice(settings, _chosen[key], None))
    offered = list(settings)
    times = trial_us(device, offered) if len(offered) > 1 else [0.0]
    _chosen[key] = times.index(min(times))
    return offered[_chosen[key]]

"""The table of scaled-GEMM variants."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilemark.kernels.gemm import library_model, predecode, streaming, tiled
from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.hopper import variant as persistent
from tilemark.kernels.gemm.plan import Plan, Step, Workspace
from tilemark.kernels.gemm.problem import AnyProblem, Problem
from tilemark.kernels.gemm.routing import choose_route
from tilemark.kernels.runtime.device import Device

_workspaces: dict[tuple[Device, int], Workspace] = {}


@dataclass(frozen=True)
class Variant:
    """One way to run dense and grouped problems. `unmet` says why it cannot run one on a device, or returns None."""

    summary: str
    unmet: Callable[[AnyProblem, Device], str | None]
    plan: Callable[[AnyProblem, Device, Workspace], Plan]

    def prepare(self, problem: AnyProblem, device: Device, stream: int = 0) -> Plan:
        """Compile, and find scratch memory. Plans prepared for one `stream` share it, so they must not overlap."""
        if problem.out.size == 0:
            return Plan("empty", ())
        return self.plan(problem, device, _workspaces.setdefault((device, stream), Workspace(device)))


def _multiply_decoded(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    return VARIANTS["tiled" if persistent.unmet(problem, device) else "persistent"].plan(problem, device, workspace)


def _predecoded(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    return predecode.prepare(problem, device, workspace, _multiply_decoded)


def library_plan(problem: AnyProblem, device: Device, workspace: Workspace, shares_card: bool = False) -> Plan:
    assert isinstance(problem, Problem)
    choice = library_model.preferred(problem, device.sm_count, shares_card).choice if device.capability == 90 else 0
    call = partial(cublaslt.prepare, device=device, workspace=workspace, choice=choice)
    return Plan("cublaslt", (Step(call(problem), call),))


def _auto(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    route = choose_route(problem, device)
    if route == "cublaslt":
        return library_plan(problem, device, workspace)
    return VARIANTS[route].plan(problem, device, workspace)


VARIANTS: dict[str, Variant] = {
    "tiled": Variant("portable Triton tiles, with K split when tiles are few", tiled.unmet, tiled.prepare),
    "streaming": Variant(
        "few rows: weights decoded in registers as they stream in", streaming.unmet, streaming.prepare
    ),
    "persistent": Variant("Hopper: TMA and warp-specialised tensor cores", persistent.unmet, persistent.prepare),
    "predecoded": Variant("microscaled operands decoded once, then a plain product", predecode.unmet, _predecoded),
    "auto": Variant("the variant or library expected to be fastest", tiled.unmet, _auto),
}

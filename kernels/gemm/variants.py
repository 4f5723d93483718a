"""The table of scaled-GEMM variants, and the rule by which `auto` picks one."""

from collections.abc import Callable
from dataclasses import dataclass

from tilemark.kernels.gemm import predecode, streaming, tiled
from tilemark.kernels.gemm.hopper import variant as persistent
from tilemark.kernels.gemm.plan import Plan, Workspace
from tilemark.kernels.gemm.problem import AnyProblem, typical_sizes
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


def _auto(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    m = typical_sizes(problem)[0]
    order = ["streaming", "tiled"] if m <= 16 else ["persistent", "predecoded", "tiled"]
    name = next(name for name in order if VARIANTS[name].unmet(problem, device) is None)
    return VARIANTS[name].plan(problem, device, workspace)


VARIANTS: dict[str, Variant] = {
    "tiled": Variant("portable Triton tiles, with K split when tiles are few", tiled.unmet, tiled.prepare),
    "streaming": Variant(
        "few rows: weights decoded in registers as they stream in", streaming.unmet, streaming.prepare
    ),
    "persistent": Variant("Hopper: TMA and warp-specialised FP8 tensor cores", persistent.unmet, persistent.prepare),
    "predecoded": Variant("microscaled operands decoded once, then a plain product", predecode.unmet, _predecoded),
    "auto": Variant("the variant or library expected to be fastest", tiled.unmet, _auto),
}

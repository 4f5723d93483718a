"""The persistent kernel as a variant."""

from tilemark.kernels.gemm.hopper.launch import steps_with
from tilemark.kernels.gemm.hopper.model import choose
from tilemark.kernels.gemm.plan import Plan, Workspace
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Split
from tilemark.kernels.runtime.device import Device


def unmet(problem: AnyProblem, device: Device) -> str | None:
    if device.capability != 90:
        return "needs an sm_90 GPU"
    if problem.k == 0:
        return "K is 0"
    if isinstance(problem, GroupedProblem):
        if problem.split is Split.K:
            return "bulk copies cannot stop at the end of a group along K"
        for name, data, axis in (("mat_a", problem.a.data, 1), ("mat_b", problem.b.data, 2)):
            if len(data.shape) == 3 and data.shape[0] > 1:
                line = data.strides[axis] if data.shape[axis] > 1 else problem.k
                if data.strides[0] != data.shape[axis] * line:
                    return f"the groups of {name} do not follow one another without a gap"
    return None


def prepare(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    return Plan("persistent", steps_with(problem, device, workspace, *choose(problem, device.sm_count)[1:]))

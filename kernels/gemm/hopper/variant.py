"""The persistent kernel as a variant."""

from dataclasses import replace

from tilemark.kernels.gemm.hopper.candidates import is_chained
from tilemark.kernels.gemm.hopper.launch import steps_with
from tilemark.kernels.gemm.hopper.model import choose
from tilemark.kernels.gemm.plan import Plan, Workspace
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Split, typical_sizes
from tilemark.kernels.gemm.recipes import RECIPES
from tilemark.kernels.runtime.device import Device

_MOST_BRIEF_K, _MOST_BRIEF_ROWS = 512, 32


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


def as_run(problem: AnyProblem) -> AnyProblem:
    """The problem as the kernel is given it.

    A small group's tile with a short K is done before its rows' scales could come from memory. As block scales that
    repeat along K, they are loaded ahead with the operands.
    """
    brief = problem.k <= _MOST_BRIEF_K and typical_sizes(problem)[0] <= _MOST_BRIEF_ROWS
    if brief and isinstance(problem, GroupedProblem) and problem.recipe.name == "rowwise" and not is_chained(problem):
        return replace(problem, recipe=RECIPES["block_1x128_1x128"])
    return problem


def prepare(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    problem = as_run(problem)
    return Plan("persistent", steps_with(problem, device, workspace, *choose(problem, device.sm_count)[1:]))

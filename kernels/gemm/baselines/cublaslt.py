"""cuBLASLt's own scaled products, in every mode that it has."""

from collections.abc import Iterator, Sequence

import triton
import triton.language as tl

from tilemark.kernels.gemm.baselines.cublaslt_calls import Addresses, Form, Kernel, Matrix, algorithms, library, missing
from tilemark.kernels.gemm.plan import Workspace
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.problem import AnyProblem, Problem
from tilemark.kernels.gemm.recipes import FP32, ScalingType
from tilemark.kernels.runtime.device import Device

_SCALE_MODES = {
    ScalingType.TensorWise: "SCALAR_32F",
    ScalingType.RowWise: "OUTER_VEC_32F",
    ScalingType.BlockWise1x16: "VEC16_UE4M3",
    ScalingType.BlockWise1x32: "VEC32_UE8M0",
    ScalingType.BlockWise1x128: "VEC128_32F",
    ScalingType.BlockWise128x128: "BLK128x128_32F",
}
# The first compute capability and the first library version with each mode.
_SINCE = {
    ScalingType.TensorWise: (89, 120000),
    ScalingType.RowWise: (90, 120900),
    ScalingType.BlockWise1x16: (100, 120800),
    ScalingType.BlockWise1x32: (100, 120800),
    ScalingType.BlockWise1x128: (90, 120900),
    ScalingType.BlockWise128x128: (90, 120900),
}


@triton.jit(do_not_specialize_on_alignment=["left", "right"])
def global_factor(left: tl.tensor, right: tl.tensor, alpha_and_beta: tl.tensor) -> None:
    """cuBLASLt has no second level of scales, so their product becomes its alpha."""
    tl.store(alpha_and_beta, tl.load(left) * tl.load(right))
    tl.store(alpha_and_beta + 1, 0.0)


def _form(problem: Problem) -> Form:
    recipe = problem.recipe
    return Form(
        problem.out.gpu,
        Matrix.of(problem.a.data, 1),
        Matrix.of(problem.b.data, 0),
        Matrix.of(problem.out, 1),
        (_SCALE_MODES[recipe.a.type], _SCALE_MODES[recipe.b.type]),
        problem.bias.dtype if problem.bias else None,
        problem.fast_accum,
        recipe.two_level,
    )


def unmet_rows(problem: AnyProblem) -> str | None:
    if problem.recipe.a.block_k == 128 and problem.m % 4:
        return f"cuBLASLt needs M to be a multiple of 4 for {problem.recipe.name}"
    return None


def unmet(problem: AnyProblem, device: Device) -> str | None:
    if reason := missing(device):
        return reason
    if not isinstance(problem, Problem):
        return "cuBLASLt has no grouped product that reads its offsets on the device"
    name, (capability, version) = problem.recipe.name, _SINCE[problem.recipe.a.type]
    if device.capability < capability:
        return f"cuBLASLt runs {name} on sm_{capability} and later" if name != "mxfp4" else "cuBLASLt has no mxfp4"
    if library().get_version() < version:
        return f"{name} needs cuBLASLt {version // 10000}.{version // 100 % 100}"
    if 0 in (problem.m, problem.n, problem.k):
        return "cuBLASLt takes no empty product"
    if any(array and array.address % 16 for array in (problem.a.scale, problem.b.scale, problem.bias)):
        return "cuBLASLt needs scales and bias at multiples of 16 bytes"
    if reason := unmet_rows(problem):
        return reason
    return None if algorithms(_form(problem)) else f"cuBLASLt offers no {name} kernel for this problem"


def kernels(problem: Problem) -> list[Kernel]:
    return algorithms(_form(problem)).kernels


def prepare(problem: AnyProblem, device: Device, workspace: Workspace | None = None, choice: int = 0) -> Prepared:
    """By default the heuristic's first choice, with scratch memory of its own. Nothing is run or timed here."""
    assert isinstance(problem, Problem)
    a, b, workspace = problem.a, problem.b, workspace or Workspace(device)
    alpha, steps = None, []
    if a.global_scale and b.global_scale:
        alpha = workspace.array("cublaslt alpha", (2,), FP32)
        factors = a.global_scale.pointer(), b.global_scale.pointer()
        steps.append(device.bind(global_factor, (1,), *factors, alpha.pointer(), num_warps=1))
    arrays = (a.data, b.data, problem.out, a.scale, b.scale, problem.bias, alpha)
    addresses = Addresses(*(array.address if array else 0 for array in arrays))
    return Prepared("cublaslt", (*steps, algorithms(_form(problem)).bind(choice, addresses, workspace)))


def settings(problems: Sequence[AnyProblem], device: Device) -> Iterator[list[Prepared]]:
    """Plans for problems of one form, once for each algorithm on offer."""
    assert isinstance(problems[0], Problem)
    workspace = Workspace(device)
    for choice in range(len(algorithms(_form(problems[0])))):
        yield [prepare(problem, device, workspace, choice) for problem in problems]

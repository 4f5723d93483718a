"""What not quantising would cost: cuBLASLt on the operands decoded to bf16 beforehand.

Groups along M get one call each, with offsets that are read when the plan is made.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilemark.kernels.gemm.baselines.cublaslt_calls import Addresses, Form, Matrix, algorithms, missing
from tilemark.kernels.gemm.plan import Workspace
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Operand, Problem, Split
from tilemark.kernels.gemm.quantize.decode import bind_decode, matrices
from tilemark.kernels.gemm.quantized import scaling_of
from tilemark.kernels.gemm.recipes import BF16, FP32
from tilemark.kernels.runtime.arrays import describe, pointer
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.device import Device


@dataclass(frozen=True)
class _Decoded:
    """An operand's groups as (rows, K) bf16 arrays, and the launches that fill them."""

    groups: list[Any]
    launches: list[Launch]


def unmet(problem: AnyProblem, device: Device) -> str | None:
    if isinstance(problem, GroupedProblem) and problem.split is not Split.M:
        return "the bf16 baseline takes groups along M only"
    if problem.out.dtype not in (BF16, FP32):
        return "cuBLASLt writes a bf16 product as bf16 or fp32"
    return "cuBLASLt takes no empty product" if 0 in (problem.m, problem.n, problem.k) else missing(device)


def _ends(problem: AnyProblem, device: Device) -> list[int] | None:
    if isinstance(problem, Problem) or problem.offs is None:
        return None
    ends, runtime = np.empty(problem.groups, np.int32), device.xp.cuda.runtime
    device.synchronize()
    runtime.memcpy(ends.ctypes.data, problem.offs.address, ends.nbytes, runtime.memcpyDeviceToHost)
    return [int(end) for end in ends]


def _decode(operand: Operand, side: str, problem: AnyProblem, ends: list[int] | None, device: Device) -> _Decoded:
    parts = matrices(operand, scaling_of(problem.recipe, side), side, problem.k, ends)
    groups = [device.xp.empty((part.rows, part.k), BF16) for part in parts]
    launches = [bind_decode(part, pointer(group), device) for part, group in zip(parts, groups, strict=True)]
    for launch in launches:
        launch()
    return _Decoded(groups, launches)


def _calls(problem: AnyProblem, a: _Decoded, b: _Decoded) -> Iterator[tuple[Form, Addresses]]:
    out, bias = problem.out, problem.bias if isinstance(problem, Problem) else None
    for rows, columns in zip(map(describe, a.groups), map(describe, b.groups), strict=True):
        out = out._replace(shape=(rows.shape[0], problem.n))
        if rows.size:
            form = Form(
                out.gpu,
                Matrix.of(rows, 1),
                Matrix.of(columns, 1),
                Matrix.of(out, 1),
                None,
                bias.dtype if bias else None,
            )
            yield form, Addresses(rows.address, columns.address, out.address, bias=bias.address if bias else 0)
        out = out._replace(address=out.address + rows.shape[0] * out.strides[0] * out.dtype.itemsize)


def settings(problems: Sequence[AnyProblem], device: Device) -> Iterator[list[Prepared]]:
    """Plans for problems of one form, once for each algorithm on offer. An operand they share is decoded once."""
    first, ends = problems[0], _ends(problems[0], device)
    operands = {(operand, side) for x in problems for operand, side in ((x.a, "a"), (x.b, "b"))}
    decoded = {(operand, side): _decode(operand, side, first, ends, device) for operand, side in operands}
    pairs = [(decoded[problem.a, "a"], decoded[problem.b, "b"]) for problem in problems]
    calls = [list(_calls(problem, *pair)) for problem, pair in zip(problems, pairs, strict=True)]
    workspace = Workspace(device)
    route = "cublaslt" if ends is None else "cublaslt, one call a group"
    for choice in range(min((len(algorithms(form)) for form, _ in calls[0]), default=1)):
        yield [
            Prepared(
                route,
                tuple(algorithms(form).bind(choice, addresses, workspace) for form, addresses in own),
                (a, b),
                before=(*a.launches, *b.launches),
            )
            for own, (a, b) in zip(calls, pairs, strict=True)
        ]


def prepare(problem: AnyProblem, device: Device) -> Prepared:
    """Decodes the operands as they are now; `complete` decodes them again."""
    return next(settings([problem], device))[0]

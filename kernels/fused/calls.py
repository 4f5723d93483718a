"""`scaled_mm_allreduce`."""

from collections.abc import Sequence
from typing import Any

from tilemark.kernels.allreduce.request import check_reduction
from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.fused.variants import variants_of
from tilemark.kernels.gemm.problem import Problem
from tilemark.kernels.gemm.recipes import BF16
from tilemark.kernels.gemm.remembering import Remembered, run
from tilemark.kernels.gemm.validation import as_tuple, dense_problem
from tilemark.kernels.runtime.arrays import callers_stream
from tilemark.kernels.runtime.peer_buffer import PeerBuffer
from tilemark.kernels.runtime.team import Team


def _checked(team: Team, problem: Problem) -> Problem:
    team.describe(problem.a.data, "mat_a")
    check_reduction(problem.out.dtype, "sum", "output_dtype")
    if problem.k == 0:
        raise InvalidArgumentError("mat_a: expected every rank to hold some of K, got none")
    return problem


def scaled_mm_allreduce(
    team: Team,
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    output_dtype: Any = BF16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Any = None,
    variant: str = "auto",
) -> Any:
    """Sum every rank's `scaled_mm` of its own slice of K, with the same bits on all of them. `bias` is added once.

    It is enqueued on the caller's current stream, and can be captured in a graph. Ranks may differ in K alone. An `out`
    from `Team.allocate` is fastest; the ranks then give the same place in it.
    """
    team.check()
    stream, target = callers_stream(mat_a), out.array if isinstance(out, PeerBuffer) else out
    symmetric = target is not None and team.world.find(team.describe(target, "out", stream).address) is not None
    operands = mat_a, mat_b, scale_a, scale_recipe_a, scale_b, scale_recipe_b, swizzle_a, swizzle_b
    choices = scale_recipe_a, scale_recipe_b, swizzle_a, swizzle_b, contraction_dim
    team.order.take(stream)
    result = run(
        team.resource("fused", lambda: Remembered(variants_of(team))),
        lambda: _checked(
            team, dense_problem(*operands, bias, output_dtype, contraction_dim, use_fast_accum, out=target)
        ),
        (mat_a, scale_a, mat_b, scale_b, bias, None),
        (team.world.changes, symmetric, *map(as_tuple, choices), output_dtype, bool(use_fast_accum), variant),
        target,
    )
    if not team.device.capability:
        team.check()
    return result if out is None else out

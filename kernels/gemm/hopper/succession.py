"""How back-to-back launches of the persistent kernel keep memory busy between them.

A launch that finds room beside the one before it asks L2 for its first weights. Lines that are asked for too early are
evicted before their use, so a launch with many weights admits the next only when its last loads are under way.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call, most_tiles
from tilemark.kernels.gemm.head_start import MOST_TOUCHED_BYTES, prefetch_weights, touch_weights
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.hopper.work import Agenda, Work, find_work
from tilemark.kernels.gemm.problem import AnyProblem, Problem, typical_sizes
from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.runtime.overlap import await_earlier_kernels

# Bytes of weights for each SM, since ranks that share a card share its L2.
_ASKED_BYTES = 31 * 1024
_LEAD_BYTES = 46 * 1024
# These few are still in L2 when the launch that asked for them begins.
_LASTING_BYTES = 80 * 1024
# Past these, even blocks with equal work end further apart than that lead.
_MOST_BYTES = 300 * 1024
_FEWEST_LEAD_STEPS = 4


class HeadStart(NamedTuple):
    """A block asks for the weights of its first `steps`, which takes a microsecond, or else just `touches` a few bytes.

    It admits the next launch `lead` steps before its end, or with no lead at once.
    """

    steps: Any = 0
    touches: Any = 0
    lead: Any = 0


def _weight_bytes(problem: AnyProblem) -> int:
    return problem.b.data.size * problem.b.data.dtype.itemsize


def _lead(problem: AnyProblem, sm_count: int, shape: Shape, blocks: int) -> int:
    """It is 0 if blocks end far apart: the next launch would have two blocks on some SMs, and none on others."""
    lead = max(_FEWEST_LEAD_STEPS, ceil_div(sm_count * _LEAD_BYTES, 128 * shape.n * blocks))
    tiles = most_tiles(problem, shape.m, shape.n)
    even = tiles <= blocks or problem.k <= 128 * lead or (isinstance(problem, Problem) and tiles % blocks == 0)
    return lead if even and _weight_bytes(problem) <= sm_count * _MOST_BYTES else 0


def head_start_of(problem: AnyProblem, sm_count: int, shape: Shape, blocks: int) -> HeadStart:
    if problem.recipe.a.swizzled:
        return HeadStart()
    m, weights = typical_sizes(problem)[0], _weight_bytes(problem)
    readers, early = ceil_div(m, shape.m), blocks <= sm_count * (shape.resident - 1)
    lasting = weights * readers <= sm_count * _LASTING_BYTES
    if early and m <= 128 and (problem.k >= 2048 or weights >= 2**22):
        lead = 0 if lasting else _lead(problem, sm_count, shape, blocks)
        if lasting or lead:
            return HeadStart(ceil_div(sm_count * _ASKED_BYTES * readers, 128 * shape.n * blocks), lead=lead)
    if not isinstance(problem, Problem):
        return HeadStart(touches=128)
    return HeadStart(touches=MOST_TOUCHED_BYTES.value if lasting or not early else 0)


@gluon.jit
def prefetch_first_weights(
    call: Call, agenda: Agenda, head_start: HeadStart, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> None:
    """Of the tiles that use the same weights, the first asks for them."""
    row_bytes = call.k_units * (2 * call.b.data.dtype.element_ty.primitive_bitwidth)
    turn, wanted = 0, head_start.steps
    while (turn < agenda.turns) & (wanted > 0):
        work = find_work(call, agenda, turn, FORMAT, SHAPE)
        end = gl.minimum(gl.minimum(work.last, work.first + wanted) * 128, row_bytes)
        if work.row == 0:
            prefetch_weights(work.product.b, work.column, work.first * 128, end, SHAPE.n, FORMAT)
        turn, wanted = turn + 1, wanted - agenda.schedule.steps
    if (head_start.touches > 0) & (agenda.turns > 0):
        work = find_work(call, agenda, gl.to_tensor(0), FORMAT, SHAPE)
        if FORMAT.split != "":
            # The weights then come while the loaders check the offsets.
            await_earlier_kernels(work.column | work.first)
        if work.row == 0:
            end = gl.minimum(work.first * 128 + head_start.touches, row_bytes)
            touch_weights(work.product.b, work.column, work.first * 128, end, SHAPE.n)


@gluon.jit
def admitting_step(agenda: Agenda, turn: gl.tensor, work: Work, lead: gl.tensor) -> Any:
    """The step of this work at which to admit the next launch. It lies past the last if that is still too early."""
    return gl.maximum(work.first, work.last - lead + (agenda.turns - 1 - turn) * agenda.schedule.steps)

"""How back-to-back launches of the persistent kernel keep memory busy between them.

A launch that finds room beside the one before it asks L2 for its first weights. Lines that are asked for too early are
evicted before their use, so a launch with many weights admits the next only when its last loads are under way.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call, most_tiles
from tilemark.kernels.gemm.head_start import prefetch_weights
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.hopper.work import Agenda, Work, find_work
from tilemark.kernels.gemm.problem import AnyProblem, Problem, typical_sizes
from tilemark.kernels.gemm.recipes import ceil_div

# Bytes of weights for each SM, since ranks that share a card share its L2.
_ASKED_BYTES = 31 * 1024
_LEAD_BYTES = 46 * 1024
# These few are still in L2 when the launch that asked for them begins.
_LASTING_BYTES = 80 * 1024
# Past these, even blocks with equal work end further apart than that lead.
_MOST_BYTES = 300 * 1024
_FEWEST_LEAD_STEPS = 4


class HeadStart(NamedTuple):
    """A block asks for the weights of its first `steps`, and admits the next launch `lead` steps before its end.

    With no lead it admits that launch at once.
    """

    steps: Any = 0
    lead: Any = 0


def head_start_of(problem: AnyProblem, sm_count: int, shape: Shape, blocks: int) -> HeadStart:
    """Asking takes about a microsecond, which only a block that starts early has to spare."""
    m, weights = typical_sizes(problem)[0], problem.b.data.size * problem.b.data.dtype.itemsize
    early = blocks <= sm_count * (shape.resident - 1) and not problem.recipe.a.swizzled
    worthwhile = (problem.k >= 2048 or weights >= 2**22) and m <= 128
    if not (early and worthwhile and weights <= sm_count * _MOST_BYTES):
        return HeadStart()
    step_bytes, readers = 128 * shape.n * blocks, ceil_div(m, shape.m)
    steps = ceil_div(sm_count * _ASKED_BYTES * readers, step_bytes)
    if weights * readers <= sm_count * _LASTING_BYTES:
        return HeadStart(steps)
    lead = max(_FEWEST_LEAD_STEPS, ceil_div(sm_count * _LEAD_BYTES, step_bytes))
    tiles = most_tiles(problem, shape.m, shape.n)
    # If some blocks have ended by then, the next launch puts two of its own on each of their SMs, and none on others.
    together = tiles <= blocks or problem.k <= 128 * lead or (isinstance(problem, Problem) and tiles % blocks == 0)
    return HeadStart(steps, lead) if together else HeadStart()


@gluon.jit
def prefetch_first_weights(
    call: Call, agenda: Agenda, wanted: gl.tensor, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> None:
    """Ask for the weights of the first `wanted` steps. Of the tiles that use the same ones, the first does."""
    step_bytes: gl.constexpr = 128 // FORMAT.values_per_byte
    row_bytes = call.k_units * (2 * call.b.data.dtype.element_ty.primitive_bitwidth // FORMAT.values_per_byte)
    turn = 0
    while (turn < agenda.turns) & (wanted > 0):
        work = find_work(call, agenda, turn, FORMAT, SHAPE)
        end = gl.minimum(gl.minimum(work.last, work.first + wanted) * step_bytes, row_bytes)
        if work.row == 0:
            prefetch_weights(work.product.b, work.column, work.first * step_bytes, end, SHAPE.n, FORMAT)
        turn, wanted = turn + 1, wanted - agenda.schedule.steps


@gluon.jit
def admitting_step(agenda: Agenda, turn: gl.tensor, work: Work, lead: gl.tensor) -> Any:
    """The step of this work at which to admit the next launch. It lies past the last if that is still too early."""
    return gl.maximum(work.first, work.last - lead + (agenda.turns - 1 - turn) * agenda.schedule.steps)

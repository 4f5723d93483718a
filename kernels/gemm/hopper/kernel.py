"""The persistent kernel: a warp for each operand loads with TMA, and warpgroups multiply, scale and store."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.hopper.baton import baton
from tilemark.kernels.gemm.hopper.handover import hand_over, make_handover, take_over
from tilemark.kernels.gemm.hopper.main_loop import accumulate
from tilemark.kernels.gemm.hopper.output import join_parts, make_outboxes, prefetch_factors, store_slabs
from tilemark.kernels.gemm.hopper.pipeline import Ring, fill, make_ring
from tilemark.kernels.gemm.hopper.registers import helper_registers, multiplier_registers, registers_at_launch
from tilemark.kernels.gemm.hopper.schedule import Schedule
from tilemark.kernels.gemm.hopper.succession import HeadStart, admitting_step, prefetch_first_weights
from tilemark.kernels.gemm.hopper.work import Agenda, Work, begin, draft_agenda, find_work, next_work, take_up
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.recipes import ScalingType
from tilemark.kernels.runtime.bridge import specialize
from tilemark.kernels.runtime.overlap import admit_next_kernel, await_earlier_kernels


@gluon.jit
def _origins(work: Work, SHAPE: gl.constexpr) -> Any:
    """The tile's first row in the left operand and in the right one."""
    return (work.column, work.row) if SHAPE.transposed else (work.row, work.column)


@gluon.constexpr_function
def _staged_scales(format: Any, shape: Any, left: bool) -> Any:
    """The scales that travel with a side through the ring. A microscaled right operand has had its own applied."""
    if format.a.swizzled and not left:
        return ScalingType.RowWise
    return format.b if left == shape.transposed else format.a


@gluon.jit
def _load(
    ring: Ring,
    descriptor: tma.tensor_descriptor,
    call: Call,
    schedule: Schedule,
    lead: gl.tensor,
    LEFT: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    rows: gl.constexpr = SHAPE.slab_rows if LEFT else SHAPE.right_rows
    scales: gl.constexpr = _staged_scales(FORMAT, SHAPE, LEFT)
    agenda, work = begin(call, schedule, draft_agenda(call, schedule, FORMAT, SHAPE), FORMAT, SHAPE)
    position = (gl.to_tensor(0), gl.to_tensor(0))
    for turn in range(agenda.turns):
        work = take_up(work, call, FORMAT)
        side = work.product.b if SHAPE.transposed == LEFT else work.product.a
        buffers, row = (ring.left, _origins(work, SHAPE)[0]) if LEFT else (ring.right, _origins(work, SHAPE)[1])
        opening = turn == 0 if FORMAT.split == "" else False
        admitting = None if SHAPE.transposed == LEFT else admitting_step(agenda, turn, work, lead)
        position = fill(
            buffers, position, descriptor, side, row, work.first, work.last, opening, admitting, rows, scales
        )
        work = next_work(call, agenda, turn, work, FORMAT, SHAPE)


@gluon.jit
def _multiply(
    ring: Ring,
    outboxes: gl.tuple,
    handover: gl.tuple,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    head_start: HeadStart,
    GROUP: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    agenda = draft_agenda(call, schedule, FORMAT, SHAPE)
    if GROUP == 0 and not FORMAT.a.swizzled:
        prefetch_first_weights(call, agenda, head_start, FORMAT, SHAPE)
    agenda, work = begin(call, schedule, agenda, FORMAT, SHAPE)
    if FORMAT.split == "":
        await_earlier_kernels()
    if head_start.lead == 0:
        admit_next_kernel()
    position = (gl.to_tensor(0), gl.to_tensor(0))
    if SHAPE.warpgroups - 1 == GROUP:
        baton("arrive", 0, SHAPE)
    for turn in range(agenda.turns):
        work = take_up(work, call, FORMAT)
        product = work.product
        left_row, right_row = _origins(work, SHAPE)
        left_row += GROUP * SHAPE.slabs * SHAPE.slab_rows
        factors = prefetch_factors(product, left_row, right_row, FORMAT, SHAPE)
        totals, position = accumulate(ring, position, work.first, work.last, product.k_units, GROUP, FORMAT, SHAPE)
        complete = work.whole
        if not complete:
            totals, complete = join_parts(totals, sums, agenda.schedule, GROUP, SHAPE)
        if complete:
            store_slabs(totals, factors, outboxes, product, left_row, right_row, FORMAT, SHAPE)
        if SHAPE.courier and turn + 1 < agenda.turns:
            hand_over(handover, turn)
        work = next_work(call, agenda, turn, work, FORMAT, SHAPE)
    if GROUP == 0:
        baton("sync", 0, SHAPE)
    if SHAPE.outboxes:
        tma.store_wait(0)


@gluon.jit
def _deliver(
    call: Call,
    agenda: Agenda,
    turn: gl.tensor,
    cargo: gl.tuple,
    DELIVER: gl.constexpr,
    LAST: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    work = take_up(find_work(call, agenda, turn, FORMAT, SHAPE), call, FORMAT)
    registers: gl.constexpr = registers_at_launch(SHAPE) if LAST else helper_registers(SHAPE)
    DELIVER(cargo, call, work.row, work.column, turn, LAST, SHAPE, registers)


@gluon.jit
def _carry(
    handover: gl.tuple,
    call: Call,
    schedule: Schedule,
    cargo: gl.tuple,
    DELIVER: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    agenda = draft_agenda(call, schedule, FORMAT, SHAPE)
    await_earlier_kernels()
    for turn in range(agenda.turns - 1):
        take_over(handover, turn)
        _deliver(call, agenda, turn, cargo, DELIVER, False, FORMAT, SHAPE)


@gluon.jit(do_not_specialize=["call", "schedule", "head_start", "cargo"])
def persistent_gemm(
    left: tma.tensor_descriptor,
    right: tma.tensor_descriptor,
    out: tma.tensor_descriptor,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    head_start: HeadStart,
    cargo: gl.tuple,
    DELIVER: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    """With a courier, `DELIVER(cargo, call, row, column, turn, last, SHAPE, registers)` is called for each tile.

    Two warps do that while later tiles are computed. The last tile is left to a warpgroup, which has more registers.
    """
    ring = make_ring(left, right, _staged_scales(FORMAT, SHAPE, True), _staged_scales(FORMAT, SHAPE, False), SHAPE)
    handover = make_handover(SHAPE)
    many: gl.constexpr = multiplier_registers(SHAPE)
    few: gl.constexpr = helper_registers(SHAPE)
    second: gl.constexpr = 4 * (SHAPE.warpgroups > 1)
    third: gl.constexpr = 4 * (SHAPE.warpgroups > 2)
    outboxes = make_outboxes(out, 0, SHAPE), make_outboxes(out, 1, SHAPE), make_outboxes(out, 2, SHAPE)
    specialize(
        (4, many, _multiply, (ring, outboxes[0], handover, call, sums, schedule, head_start, 0, FORMAT, SHAPE)),
        (second, many, _multiply, (ring, outboxes[1], handover, call, sums, schedule, head_start, 1, FORMAT, SHAPE)),
        (third, many, _multiply, (ring, outboxes[2], handover, call, sums, schedule, head_start, 2, FORMAT, SHAPE)),
        (2 * SHAPE.courier, few, _carry, (handover, call, schedule, cargo, DELIVER, FORMAT, SHAPE)),
        (1, few, _load, (ring, left, call, schedule, head_start.lead, True, FORMAT, SHAPE)),
        (1, few, _load, (ring, right, call, schedule, head_start.lead, False, FORMAT, SHAPE)),
    )
    if SHAPE.courier:
        agenda = draft_agenda(call, schedule, FORMAT, SHAPE)
        _deliver(call, agenda, agenda.turns - 1, cargo, DELIVER, True, FORMAT, SHAPE)

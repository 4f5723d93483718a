"""The persistent kernel: a warp for each operand loads with TMA, and warpgroups multiply, scale and store."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.head_start import prefetch_weights
from tilemark.kernels.gemm.hopper.baton import baton
from tilemark.kernels.gemm.hopper.handover import hand_over, make_handover, take_over
from tilemark.kernels.gemm.hopper.main_loop import accumulate
from tilemark.kernels.gemm.hopper.output import join_shared, make_outboxes, prefetch_factors, store_slabs
from tilemark.kernels.gemm.hopper.pipeline import Ring, fill, make_ring
from tilemark.kernels.gemm.hopper.registers import helper_registers, multiplier_registers, registers_at_launch
from tilemark.kernels.gemm.hopper.schedule import Schedule, Share, share_of_block, work_of_turn
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.recipes import ScalingType
from tilemark.kernels.gemm.tiles import count_tiles, find_tile, warp_lanes
from tilemark.kernels.runtime.bridge import specialize
from tilemark.kernels.runtime.overlap import follow_previous_kernel


@gluon.jit
def _begin(call: Call, schedule: Schedule, FORMAT: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    """A dense product finds its share before it waits for the previous kernel; a grouped one has to read `offs`."""
    if FORMAT.split != "":
        follow_previous_kernel()
    return share_of_block(schedule, count_tiles(call, warp_lanes(FORMAT), FORMAT, SHAPE.m, SHAPE.n))


@gluon.jit
def _turn(
    call: Call, schedule: Schedule, share: Share, turn: gl.tensor, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    index, first, last = work_of_turn(schedule, share, turn)
    product, row, column = find_tile(index, call, warp_lanes(FORMAT), FORMAT, SHAPE.m, SHAPE.n)
    # Without this the compiler puts off the divisions behind these until the tile is stored, when they hold it up.
    row, column = gl.inline_asm_elementwise("", "=r,=r,0,1", [row, column], (gl.int32, gl.int32), False, 1)
    column = gl.multiple_of(column, 8)
    if FORMAT.split == "":
        follow_previous_kernel(row | column | first | last)
    else:
        last = gl.where(product.k_units > 0, last, first)
    origins = (column, row) if SHAPE.transposed else (row, column)
    return index, product, origins, first, last


@gluon.constexpr_function
def _staged_scales(format: Any, shape: Any, left: bool) -> Any:
    """The scales that travel with a side through the ring. A microscaled right operand has had its own applied."""
    if format.a.swizzled and not left:
        return ScalingType.RowWise
    return format.b if left == shape.transposed else format.a


@gluon.jit
def _prefetch(call: Call, schedule: Schedule, share: Share, FORMAT: gl.constexpr, SHAPE: gl.constexpr) -> None:
    """Of the tiles that use the same weights, the first asks for them."""
    step_bytes: gl.constexpr = 128 // FORMAT.values_per_byte
    row_bytes = call.k_units * (2 * call.b.data.dtype.element_ty.primitive_bitwidth // FORMAT.values_per_byte)
    wanted = schedule.head_start
    for turn in range(gl.minimum(share.turns, gl.cdiv(wanted, schedule.steps))):
        index, first, last = work_of_turn(schedule, share, turn)
        _, row, column = find_tile(index, call, warp_lanes(FORMAT), FORMAT, SHAPE.m, SHAPE.n)
        end = gl.minimum(gl.minimum(last, first + wanted) * step_bytes, row_bytes)
        if row == 0:
            prefetch_weights(call.b, column, first * step_bytes, end, SHAPE.n, FORMAT)
        wanted -= last - first


@gluon.jit
def _load(
    ring: Ring,
    descriptor: tma.tensor_descriptor,
    call: Call,
    schedule: Schedule,
    LEFT: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    share = _begin(call, schedule, FORMAT, SHAPE)
    position = (gl.to_tensor(0), gl.to_tensor(0))
    rows: gl.constexpr = SHAPE.slab_rows if LEFT else SHAPE.right_rows
    scales: gl.constexpr = _staged_scales(FORMAT, SHAPE, LEFT)
    for turn in range(share.turns):
        _, product, origins, first, last = _turn(call, schedule, share, turn, FORMAT, SHAPE)
        side = product.b if SHAPE.transposed == LEFT else product.a
        buffers, first_row = (ring.left, origins[0]) if LEFT else (ring.right, origins[1])
        position = fill(ring, buffers, position, descriptor, side, first_row, first, last, rows, scales)


@gluon.jit
def _multiply(
    ring: Ring,
    outboxes: gl.tuple,
    handover: gl.tuple,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    GROUP: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    share = _begin(call, schedule, FORMAT, SHAPE)
    if FORMAT.split == "" and GROUP == 0:
        _prefetch(call, schedule, share, FORMAT, SHAPE)
    position = (gl.to_tensor(0), gl.to_tensor(0))
    if SHAPE.warpgroups - 1 == GROUP:
        baton("arrive", 0, SHAPE)
    for turn in range(share.turns):
        index, product, origins, first, last = _turn(call, schedule, share, turn, FORMAT, SHAPE)
        left_row = origins[0] + GROUP * SHAPE.slabs * SHAPE.slab_rows
        factors = prefetch_factors(product, left_row, origins[1], FORMAT, SHAPE)
        totals, position = accumulate(ring, position, first, last, product.k_units, GROUP, FORMAT, SHAPE)
        complete = last - first == schedule.steps
        if FORMAT.split == "":
            if not complete:
                totals, complete = join_shared(totals, sums, schedule, index - share.whole_tiles, GROUP, SHAPE)
        if FORMAT.split != "" or complete:
            store_slabs(totals, factors, outboxes, product, left_row, origins[1], FORMAT, SHAPE)
        if SHAPE.courier:
            if turn + 1 < share.turns:
                hand_over(handover, turn)
    if GROUP == 0:
        baton("sync", 0, SHAPE)
    if SHAPE.outboxes:
        tma.store_wait(0)


@gluon.jit
def _deliver(
    call: Call,
    schedule: Schedule,
    turn: gl.tensor,
    cargo: gl.tuple,
    DELIVER: gl.constexpr,
    LAST: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    share = _begin(call, schedule, FORMAT, SHAPE)
    _, _, origins, _, _ = _turn(call, schedule, share, turn, FORMAT, SHAPE)
    row, column = (origins[1], origins[0]) if SHAPE.transposed else origins
    registers: gl.constexpr = registers_at_launch(SHAPE) if LAST else helper_registers(SHAPE)
    DELIVER(cargo, call, row, column, turn, LAST, SHAPE, registers)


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
    for turn in range(_begin(call, schedule, FORMAT, SHAPE).turns - 1):
        take_over(handover, turn)
        _deliver(call, schedule, turn, cargo, DELIVER, False, FORMAT, SHAPE)


@gluon.jit(do_not_specialize=["call", "schedule", "cargo"])
def persistent_gemm(
    left: tma.tensor_descriptor,
    right: tma.tensor_descriptor,
    out: tma.tensor_descriptor,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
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
        (4, many, _multiply, (ring, outboxes[0], handover, call, sums, schedule, 0, FORMAT, SHAPE)),
        (second, many, _multiply, (ring, outboxes[1], handover, call, sums, schedule, 1, FORMAT, SHAPE)),
        (third, many, _multiply, (ring, outboxes[2], handover, call, sums, schedule, 2, FORMAT, SHAPE)),
        (2 * SHAPE.courier, few, _carry, (handover, call, schedule, cargo, DELIVER, FORMAT, SHAPE)),
        (1, few, _load, (ring, left, call, schedule, True, FORMAT, SHAPE)),
        (1, few, _load, (ring, right, call, schedule, False, FORMAT, SHAPE)),
    )
    if SHAPE.courier:
        _deliver(call, schedule, _begin(call, schedule, FORMAT, SHAPE).turns - 1, cargo, DELIVER, True, FORMAT, SHAPE)

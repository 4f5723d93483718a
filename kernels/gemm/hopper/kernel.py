"""The persistent kernel: a warp for each operand loads with TMA, and warpgroups multiply, scale and store."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.hopper.main_loop import accumulate, baton
from tilemark.kernels.gemm.hopper.output import join_shared, make_outboxes, prefetch_factors, store_slabs
from tilemark.kernels.gemm.hopper.pipeline import SLAB, Ring, fill, make_ring
from tilemark.kernels.gemm.hopper.schedule import Schedule, Share, share_of_block, work_of_turn
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.recipes import ScalingType
from tilemark.kernels.gemm.tiles import count_tiles, find_tile, warp_lanes
from tilemark.kernels.runtime.overlap import follow_previous_kernel

LOADER_REGISTERS = gl.constexpr(40)


@gluon.constexpr_function
def registers_at_launch(shape: Any) -> int:
    """Registers a thread, with the loading warps counted as the warpgroup that they occupy."""
    return min(168, 512 // (shape.resident * (shape.warpgroups + 1)) // 8 * 8)


@gluon.constexpr_function
def _multiplier_registers(shape: Any) -> int:
    pool = registers_at_launch(shape) * (shape.warpgroups + 1) - LOADER_REGISTERS.value
    return int(min(248, pool // shape.warpgroups // 8 * 8))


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
    for turn in range(share.turns):
        _, product, origins, first, last = _turn(call, schedule, share, turn, FORMAT, SHAPE)
        side = product.b if SHAPE.transposed == LEFT else product.a
        buffers, first_row = (ring.left, origins[0]) if LEFT else (ring.right, origins[1])
        position = fill(
            ring, buffers, position, descriptor, side, first_row, first, last, _staged_scales(FORMAT, SHAPE, LEFT)
        )


@gluon.jit
def _multiply(
    ring: Ring,
    outboxes: gl.tuple,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    GROUP: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    share = _begin(call, schedule, FORMAT, SHAPE)
    position = (gl.to_tensor(0), gl.to_tensor(0))
    if SHAPE.warpgroups - 1 == GROUP:
        baton("arrive", 0, SHAPE)
    for turn in range(share.turns):
        index, product, origins, first, last = _turn(call, schedule, share, turn, FORMAT, SHAPE)
        left_row = origins[0] + GROUP * SHAPE.slabs * SLAB
        factors = prefetch_factors(product, left_row, origins[1], FORMAT, SHAPE)
        totals, position = accumulate(ring, position, first, last, product.k_units, GROUP, FORMAT, SHAPE)
        complete = last - first == schedule.steps
        if FORMAT.split == "":
            if not complete:
                totals, complete = join_shared(totals, sums, schedule, index - share.whole_tiles, GROUP, SHAPE)
        if FORMAT.split != "" or complete:
            store_slabs(totals, factors, outboxes, product, left_row, origins[1], FORMAT, SHAPE)
    if GROUP == 0:
        baton("sync", 0, SHAPE)
    if SHAPE.outboxes:
        tma.store_wait(0)


@gluon.jit(do_not_specialize=["call", "schedule"])
def persistent_gemm(
    left: tma.tensor_descriptor,
    right: tma.tensor_descriptor,
    out: tma.tensor_descriptor,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    ring = make_ring(left, right, _staged_scales(FORMAT, SHAPE, True), _staged_scales(FORMAT, SHAPE, False), SHAPE)
    if SHAPE.warpgroups == 1:
        gl.warp_specialize(
            [
                (_multiply, (ring, make_outboxes(out, SHAPE), call, sums, schedule, 0, FORMAT, SHAPE)),
                (_load, (ring, left, call, schedule, True, FORMAT, SHAPE)),
                (_load, (ring, right, call, schedule, False, FORMAT, SHAPE)),
            ],
            [1, 1],
            [LOADER_REGISTERS, LOADER_REGISTERS],
        )
    elif SHAPE.warpgroups == 2:
        gl.warp_specialize(
            [
                (_multiply, (ring, make_outboxes(out, SHAPE), call, sums, schedule, 0, FORMAT, SHAPE)),
                (_multiply, (ring, make_outboxes(out, SHAPE), call, sums, schedule, 1, FORMAT, SHAPE)),
                (_load, (ring, left, call, schedule, True, FORMAT, SHAPE)),
                (_load, (ring, right, call, schedule, False, FORMAT, SHAPE)),
            ],
            [4, 1, 1],
            [_multiplier_registers(SHAPE), LOADER_REGISTERS, LOADER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (ring, make_outboxes(out, SHAPE), call, sums, schedule, 0, FORMAT, SHAPE)),
                (_multiply, (ring, make_outboxes(out, SHAPE), call, sums, schedule, 1, FORMAT, SHAPE)),
                (_multiply, (ring, make_outboxes(out, SHAPE), call, sums, schedule, 2, FORMAT, SHAPE)),
                (_load, (ring, left, call, schedule, True, FORMAT, SHAPE)),
                (_load, (ring, right, call, schedule, False, FORMAT, SHAPE)),
            ],
            [4, 4, 1, 1],
            [_multiplier_registers(SHAPE), _multiplier_registers(SHAPE), LOADER_REGISTERS, LOADER_REGISTERS],
        )

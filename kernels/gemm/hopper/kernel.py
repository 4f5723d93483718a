"""The persistent kernel: one warp loads with TMA, and one or two warpgroups multiply, scale and store."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.hopper.output import join_shared, prefetch_factors, store_slabs
from tilemark.kernels.gemm.hopper.pipeline import SLAB, Ring, accumulate, fill, make_ring
from tilemark.kernels.gemm.hopper.schedule import Schedule, Share, share_of_block, work_of_turn
from tilemark.kernels.gemm.launch_order import follow_previous_kernel
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.tiles import count_tiles, find_tile, warp_lanes

LOADER_REGISTERS = gl.constexpr(40)


@gluon.constexpr_function
def registers_at_launch(shape: Any) -> int:
    """Registers a thread, with the loading warp counted as the warpgroup that it occupies."""
    return min(248, 512 // (shape.resident * (shape.warpgroups + 1)) // 8 * 8)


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
    if FORMAT.split == "":
        follow_previous_kernel()
    else:
        last = gl.where(product.k_units > 0, last, first)
    origins = (column, row) if SHAPE.transposed else (row, column)
    return index, product, origins, first, last


@gluon.jit
def _load(
    ring: Ring, descriptors: gl.tuple, call: Call, schedule: Schedule, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> None:
    share = _begin(call, schedule, FORMAT, SHAPE)
    position = (gl.to_tensor(0), gl.to_tensor(0))
    for turn in range(share.turns):
        _, product, origins, first, last = _turn(call, schedule, share, turn, FORMAT, SHAPE)
        if SHAPE.transposed:
            position = fill(
                ring, position, descriptors, (product.b, product.a), origins, first, last, FORMAT.b, FORMAT.a, SHAPE
            )
        else:
            position = fill(
                ring, position, descriptors, (product.a, product.b), origins, first, last, FORMAT.a, FORMAT.b, SHAPE
            )


@gluon.jit
def _multiply(
    ring: Ring,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    GROUP: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    share = _begin(call, schedule, FORMAT, SHAPE)
    position = (gl.to_tensor(0), gl.to_tensor(0))
    for turn in range(share.turns):
        index, product, origins, first, last = _turn(call, schedule, share, turn, FORMAT, SHAPE)
        left_row = origins[0] + GROUP * SHAPE.slabs * SLAB
        factors = prefetch_factors(product, left_row, origins[1], FORMAT, SHAPE)
        totals, position = accumulate(ring, position, last - first, GROUP, FORMAT, SHAPE)
        complete = last - first == schedule.steps
        if FORMAT.split == "":
            if not complete:
                totals, complete = join_shared(totals, sums, schedule, index - share.whole_tiles, GROUP, SHAPE)
        if FORMAT.split != "" or complete:
            store_slabs(totals, factors, product, left_row, origins[1], FORMAT, SHAPE)


@gluon.jit(do_not_specialize=["call", "schedule"])
def persistent_gemm(
    left: tma.tensor_descriptor,
    right: tma.tensor_descriptor,
    call: Call,
    sums: PartialSums,
    schedule: Schedule,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    if SHAPE.transposed:
        ring = make_ring(left, right, FORMAT.b, FORMAT.a, SHAPE)
    else:
        ring = make_ring(left, right, FORMAT.a, FORMAT.b, SHAPE)
    if SHAPE.warpgroups == 1:
        gl.warp_specialize(
            [
                (_multiply, (ring, call, sums, schedule, 0, FORMAT, SHAPE)),
                (_load, (ring, (left, right), call, schedule, FORMAT, SHAPE)),
            ],
            [1],
            [LOADER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (ring, call, sums, schedule, 0, FORMAT, SHAPE)),
                (_multiply, (ring, call, sums, schedule, 1, FORMAT, SHAPE)),
                (_load, (ring, (left, right), call, schedule, FORMAT, SHAPE)),
            ],
            [4, 1],
            [_multiplier_registers(SHAPE), LOADER_REGISTERS],
        )

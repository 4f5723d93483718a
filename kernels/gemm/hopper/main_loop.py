"""The main loops of the persistent kernel's multiplying warpgroups."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, warpgroup_mma, warpgroup_mma_wait

from tilemark.kernels.gemm.hopper.baton import baton
from tilemark.kernels.gemm.hopper.pipeline import SLAB, Ring, advance, previous
from tilemark.kernels.gemm.hopper.promotion import promoting
from tilemark.kernels.gemm.unpack import shortfall, unpack_words


@gluon.constexpr_function
def _sums_layout(width: int, dtype: Any) -> Any:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, 256 // dtype.primitive_bitwidth])


@gluon.jit
def _settle(pending: gl.tuple, IN_FLIGHT: gl.constexpr) -> Any:
    """Wait until at most `IN_FLIGHT` multiplications are unfinished."""
    totals: gl.tuple = ()
    for slab in gl.static_range(len(pending)):
        totals += (warpgroup_mma_wait(IN_FLIGHT, [pending[slab]]),)
    return totals


@gluon.jit
def _chained(
    ring: Ring, position: gl.tuple, steps: gl.tensor, totals: gl.tuple, GROUP: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """Leave the sums in the tensor core, and release a stage once the step after it has been issued."""
    for step in range(steps):
        stage = position[0]
        mbarrier.wait(ring.right.full.index(stage), position[1])
        right = ring.right.data.index(stage).permute((1, 0))
        pending: gl.tuple = ()
        for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
            left = ring.left.data.index((stage * SHAPE.warpgroups + GROUP) * SHAPE.slabs + slab)
            pending += (warpgroup_mma(left, right, totals[slab], is_async=True),)
        totals = _settle(pending, SHAPE.slabs)
        mbarrier.arrive(ring.right.empty.index(previous(position, SHAPE)), pred=step > 0)
        position = advance(position, SHAPE.stages)
    totals = _settle(totals, 0)
    mbarrier.arrive(ring.right.empty.index(previous(position, SHAPE)), pred=steps > 0)
    return totals, position


@gluon.constexpr_function
def _quads_layout(run: int) -> Any:
    """A slab as the tensor core wants its rows, each thread of a quad holding `run` neighbouring elements."""
    registers = [[0, 1 << bit] for bit in range(run.bit_length() - 1)] + [[8, 0]]
    lanes = [[0, run], [0, 2 * run], [1, 0], [2, 0], [4, 0]]
    return gl.DistributedLinearLayout(registers, lanes, [[16, 0], [32, 0]], [], [SLAB.value, 4 * run])


@gluon.jit
def _unpacked_slab(ring: Ring, slot: gl.tensor, units_left: gl.tensor, FORMAT: gl.constexpr) -> Any:
    """A microscaled slab in 16 bits. Each thread decodes 32 values of a row; `units_left` counts 16 of them."""
    run: gl.constexpr = ring.left.data.shape[2] // 4
    words = ring.left.data.index(slot).load(_quads_layout(run)).reshape(4, 16, 4 * run)
    codes = ring.left.scales._reinterpret(
        gl.uint8 if FORMAT.b.e8m0 else gl.uint16,
        [ring.left.scales.shape[0], SLAB, 4],
        gl.SwizzledSharedLayout(1, 1, 1, [1, 0]),
    )
    scales = codes.index(slot).load(_quads_layout(1)).to(gl.uint32)
    # The padding past K may hold NaN.
    inside = 2 * gl.arange(0, 4, gl.SliceLayout(0, _quads_layout(1)))[None, :] < units_left
    scales = gl.where(inside, scales, 0).reshape(4, 16, 4)
    return unpack_words(words, scales, gl.uint8 if FORMAT.values_per_byte == 2 else gl.float8e4nv, FORMAT.b).reshape(
        SLAB, 128
    )


@gluon.jit
def _unpacking(
    ring: Ring,
    position: gl.tuple,
    steps: gl.tensor,
    units_left: gl.tensor,
    totals: gl.tuple,
    GROUP: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    """Decode the left operand in registers. A slab is decoded while the one before it is multiplied."""
    layout: gl.constexpr = gl.DotOperandLayout(0, totals[0].type.layout, 2)
    for step in range(steps):
        stage = position[0]
        mbarrier.wait(ring.left.full.index(stage), position[1])
        right = ring.right.data.index(stage).permute((1, 0))
        pending: gl.tuple = ()
        for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
            slot = (stage * SHAPE.warpgroups + GROUP) * SHAPE.slabs + slab
            left = gl.convert_layout(
                _unpacked_slab(ring, slot, units_left - 8 * step, FORMAT), layout, assert_trivial=True
            )
            if slab == 0 and SHAPE.shallow:
                mbarrier.wait(ring.right.full.index(stage), position[1])
            baton("sync", GROUP, SHAPE)
            pending += (warpgroup_mma(left, right, totals[slab], is_async=True),)
            baton("arrive", GROUP + 1, SHAPE)
        if SHAPE.shallow:
            mbarrier.arrive(ring.left.empty.index(stage))
        totals = _settle(pending, 0)
        mbarrier.arrive(ring.right.empty.index(stage))
        position = advance(position, SHAPE.stages)
    restored: gl.tuple = ()
    for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
        restored += (totals[slab] * (shortfall(FORMAT.a) * shortfall(FORMAT.b)),)
    return restored, position


@gluon.jit
def accumulate(
    ring: Ring,
    position: gl.tuple,
    first: gl.tensor,
    last: gl.tensor,
    k_units: gl.tensor,
    GROUP: gl.constexpr,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    """The fp32 sums of warpgroup `GROUP`'s slabs over the steps that `fill` loads next, and the next position."""
    totals: gl.tuple = ()
    for _ in gl.static_range(gl.constexpr(SHAPE.slabs)):
        totals += (gl.full([SLAB, SHAPE.width], 0.0, gl.float32, _sums_layout(SHAPE.width, ring.right.data.dtype)),)
    if FORMAT.b.swizzled:
        result = _unpacking(ring, position, last - first, k_units - 8 * first, totals, GROUP, FORMAT, SHAPE)
    elif FORMAT.fast_accum or not ring.right.data.dtype.is_fp8():
        result = _chained(ring, position, last - first, totals, GROUP, SHAPE)
    else:
        result = promoting(ring, position, last - first, totals, GROUP, FORMAT.a.k != 0, SHAPE)
    return result

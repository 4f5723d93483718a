"""The accurate FP8 main loop: each step's sum moves from the tensor core, which keeps 14 bits of it, into fp32."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, warpgroup_mma, warpgroup_mma_wait

from tilemark.kernels.gemm.hopper.baton import baton
from tilemark.kernels.gemm.hopper.pipeline import Ring, advance, previous

_BATCH = gl.constexpr(4)


@gluon.jit
def _pinned(value: gl.tensor) -> Any:
    """Keep the compiler from putting off the arithmetic that makes a value."""
    return gl.inline_asm_elementwise("", "=f,0", [value], gl.float32, False, 1)


@gluon.jit
def _slab_scale(ring: Ring, slot: gl.tensor, LAYOUT: gl.constexpr) -> gl.tensor:
    return ring.left.scales.index(slot).load(gl.SliceLayout(1, LAYOUT))[:, None]


@gluon.jit
def _right_scale(ring: Ring, stage: gl.tensor, LAYOUT: gl.constexpr) -> gl.tensor:
    """One for each column, for every 8 of them, or for all."""
    across: gl.constexpr = gl.SliceLayout(0, LAYOUT)
    scales = ring.right.scales.index(stage)
    if 8 * scales.shape[0] == ring.right.data.shape[1] and scales.shape[0] > 1:
        columns = gl.arange(0, 8 * scales.shape[0], across).reshape(scales.shape[0], 8)
        spread, _ = gl.broadcast(scales.load(gl.SliceLayout(1, columns.type.layout))[:, None], columns)
        row = gl.convert_layout(spread.reshape(columns.numel), across, assert_trivial=True)
    else:
        row = scales.load(across)
    return row[None, :]


@gluon.jit
def _in_step(
    ring: Ring,
    position: gl.tuple,
    steps: gl.tensor,
    totals: gl.tuple,
    GROUP: gl.constexpr,
    SCALED: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    """Barriers and scales are seen to while a multiplication runs, so only the promotion lies between two."""
    layout: gl.constexpr = totals[0].type.layout
    # Beside the sums of the largest tiles there is no room for a row of scales, which is then read as it is used.
    cramped: gl.constexpr = ring.right.scales.shape[1] == 128 and SHAPE.height > 128
    # A lone slab's multiplication is too short to hide the latency of its scales too.
    early: gl.constexpr = SCALED and SHAPE.slabs == 1 and not cramped
    partial = totals[0]
    mbarrier.wait(ring.right.full.index(position[0]), position[1], pred=steps > 0)
    for step in range(steps):
        stage, following = position[0], advance(position, SHAPE.stages)
        right = ring.right.data.index(stage).permute((1, 0))
        updated: gl.tuple = ()
        for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
            slot = (stage * SHAPE.warpgroups + GROUP) * SHAPE.slabs + slab
            if early:
                factor = _slab_scale(ring, slot, layout) * _right_scale(ring, stage, layout)
            baton("sync", GROUP, SHAPE)
            pending = warpgroup_mma(ring.left.data.index(slot), right, partial, use_acc=False, is_async=True)
            baton("arrive", GROUP + 1, SHAPE)
            if slab == 0:
                mbarrier.arrive(ring.right.empty.index(previous(position, SHAPE)), pred=step > 0)
            if slab == SHAPE.slabs - 1:
                mbarrier.wait(ring.right.full.index(following[0]), following[1], pred=step + 1 < steps)
            if cramped:
                factor = _slab_scale(ring, slot, layout)
            elif SCALED and not early:
                factor = _slab_scale(ring, slot, layout) * _right_scale(ring, stage, layout)
            partial = warpgroup_mma_wait(0, [pending])
            if not SCALED:
                total = totals[slab] + partial
            elif cramped:
                total = gl.fma(partial * factor, _right_scale(ring, stage, layout), totals[slab])
            else:
                total = gl.fma(partial, factor, totals[slab])
            updated += (_pinned(total),)
        totals, position = updated, following
    mbarrier.arrive(ring.right.empty.index(previous(position, SHAPE)), pred=steps > 0)
    return totals, position


@gluon.jit
def _multiply_stage(ring: Ring, position: gl.tuple, spare: gl.tensor) -> Any:
    stage = position[0]
    mbarrier.wait(ring.right.full.index(stage), position[1])
    right = ring.right.data.index(stage).permute((1, 0))
    return warpgroup_mma(ring.left.data.index(stage), right, spare, use_acc=False, is_async=True)


@gluon.jit
def _leapfrogging(
    ring: Ring, position: gl.tuple, batches: gl.tensor, total: gl.tensor, SCALED: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """A block's only slab promotes each of a batch's steps while the next is multiplied.

    The assembler gives up all overlap if a multiplication is still running when a loop turns, so each batch drains.
    """
    layout: gl.constexpr = total.type.layout
    spent = total
    for _ in range(batches):
        pending = _multiply_stage(ring, position, spent)
        for step in gl.static_range(_BATCH):
            stage, position, running = position[0], advance(position, SHAPE.stages), pending
            if step + 1 < _BATCH:
                pending = _multiply_stage(ring, position, spent)
            factor = _slab_scale(ring, stage, layout) * _right_scale(ring, stage, layout) if SCALED else 1.0
            spent = warpgroup_mma_wait(1 if step + 1 < _BATCH else 0, [running])
            total = _pinned(gl.fma(spent, factor, total))
            mbarrier.arrive(ring.right.empty.index(stage))
    return (total,), position


@gluon.jit
def promoting(
    ring: Ring,
    position: gl.tuple,
    steps: gl.tensor,
    totals: gl.tuple,
    GROUP: gl.constexpr,
    SCALED: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    if SHAPE.leapfrogs:
        totals, position = _leapfrogging(ring, position, steps // _BATCH, totals[0], SCALED, SHAPE)
        steps %= _BATCH
    return _in_step(ring, position, steps, totals, GROUP, SCALED, SHAPE)

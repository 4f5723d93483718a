"""The ring of shared-memory stages between the warp that loads and the warpgroups that multiply.

The left operand is the tensor core's tall side, in slabs of 64 rows. A stage holds 128 bytes of K of each row: one
block of the 128-block recipes, with its scales.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    async_copy,
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from tilemark.kernels.gemm.arguments import Side
from tilemark.kernels.gemm.scales import scale_address

SLAB = gl.constexpr(64)
STEP_BYTES = gl.constexpr(128)


@dataclass(frozen=True)
class Shape:
    """`warpgroups` each multiply `slabs` slabs of the left operand by `width` rows of the right one.

    A is on the left unless the tile is `transposed`. `resident` blocks fit one SM.
    """

    warpgroups: int
    slabs: int
    width: int
    stages: int
    transposed: bool
    resident: int = 1

    @property
    def height(self) -> int:
        return 64 * self.warpgroups * self.slabs

    @property
    def m(self) -> int:
        return self.width if self.transposed else self.height

    @property
    def n(self) -> int:
        return self.height if self.transposed else self.width


class Ring(NamedTuple):
    """A stage's `full` barrier opens when its bytes have landed, and `empty` when every warpgroup has read them."""

    left: Any
    right: Any
    left_scales: Any
    right_scales: Any
    full: Any
    empty: Any


@gluon.constexpr_function
def sums_layout(width: int, dtype: Any) -> Any:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, 256 // dtype.primitive_bitwidth])


@gluon.constexpr_function
def _scale_count(blocks: Any, rows: int) -> int:
    return rows if blocks.rows == 1 and blocks.k else 1


@gluon.jit
def make_ring(
    left: tma.tensor_descriptor,
    right: tma.tensor_descriptor,
    LEFT: gl.constexpr,
    RIGHT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    slabs: gl.constexpr = SHAPE.stages * SHAPE.warpgroups * SHAPE.slabs
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    ring = Ring(
        gl.allocate_shared_memory(left.dtype, [slabs, SLAB, left.block_shape[1]], left.layout),
        gl.allocate_shared_memory(right.dtype, [SHAPE.stages, SHAPE.width, right.block_shape[1]], right.layout),
        gl.allocate_shared_memory(gl.float32, [slabs, _scale_count(LEFT, SLAB)], plain),
        gl.allocate_shared_memory(gl.float32, [SHAPE.stages, _scale_count(RIGHT, SHAPE.width)], plain),
        gl.allocate_shared_memory(gl.int64, [SHAPE.stages, 1], mbarrier.MBarrierLayout()),
        gl.allocate_shared_memory(gl.int64, [SHAPE.stages, 1], mbarrier.MBarrierLayout()),
    )
    for stage in gl.static_range(gl.constexpr(SHAPE.stages)):
        # The loading warp arrives once for the bulk copies, and each of its threads once for the scales.
        mbarrier.init(ring.full.index(stage), 33 if LEFT.k else 1)
        mbarrier.init(ring.empty.index(stage), SHAPE.warpgroups)
    fence_async_shared()
    return ring


@gluon.jit
def _advance(position: gl.tuple, STAGES: gl.constexpr) -> Any:
    """A position is a stage and the parity of the lap."""
    wraps = position[0] == STAGES - 1
    return gl.where(wraps, 0, position[0] + 1), position[1] ^ wraps.to(gl.int32)


@gluon.jit
def _copy_scales(
    target: gl.shared_memory_descriptor, side: Side, first_row: gl.tensor, step: gl.tensor, BLOCKS: gl.constexpr
) -> None:
    """Scales go four bytes at a time, as a bulk copy would need M, and every group's start, to be a multiple of 4."""
    rows = first_row + gl.arange(0, target.shape[0], gl.BlockedLayout([1], [32], [1], [0]))
    async_copy.async_copy_global_to_shared(target, scale_address(side, rows, step, BLOCKS))


@gluon.jit
def fill(
    ring: Ring,
    position: gl.tuple,
    descriptors: gl.tuple,
    sides: gl.tuple,
    origins: gl.tuple,
    first: gl.tensor,
    last: gl.tensor,
    LEFT: gl.constexpr,
    RIGHT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    """Load steps `first` to `last` of a tile. The pairs are (left, right). Return the next position."""
    slabs: gl.constexpr = SHAPE.warpgroups * SHAPE.slabs
    for step in range(first, last):
        stage = position[0]
        full = ring.full.index(stage)
        k = step * descriptors[0].block_shape[1]
        mbarrier.wait(ring.empty.index(stage), position[1] ^ 1)
        mbarrier.expect(full, (SHAPE.height + SHAPE.width) * STEP_BYTES)
        for slab in gl.static_range(slabs):
            row = sides[0].origin + origins[0] + slab * SLAB
            tma.async_copy_global_to_shared(descriptors[0], [row, k], full, ring.left.index(stage * slabs + slab))
        tma.async_copy_global_to_shared(
            descriptors[1], [sides[1].origin + origins[1], k], full, ring.right.index(stage)
        )
        if LEFT.k:
            for slab in gl.static_range(slabs):
                _copy_scales(
                    ring.left_scales.index(stage * slabs + slab), sides[0], origins[0] + slab * SLAB, step, LEFT
                )
            _copy_scales(ring.right_scales.index(stage), sides[1], origins[1], step, RIGHT)
            async_copy.mbarrier_arrive(full, increment_count=False)
        position = _advance(position, SHAPE.stages)
    return position


@gluon.jit
def _pinned(value: gl.tensor) -> Any:
    """Keep the arithmetic that makes a value from sinking below the next multiplication, whose registers it reads."""
    return gl.inline_asm_elementwise("", "=f,0", [value], gl.float32, False, 1)


@gluon.jit
def _promoting(
    ring: Ring,
    position: gl.tuple,
    steps: gl.tensor,
    totals: gl.tuple,
    GROUP: gl.constexpr,
    SCALED: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    """Move each step's sum from the tensor core, which keeps 14 bits of an FP8 sum, into fp32."""
    layout: gl.constexpr = totals[0].type.layout
    # Beside the largest tile's sums there is no room for a whole row of scales: they are read as they are used.
    late: gl.constexpr = SHAPE.slabs * ring.right_scales.shape[1] >= 256
    partial = totals[0]
    for _ in range(steps):
        stage = position[0]
        mbarrier.wait(ring.full.index(stage), position[1])
        right = ring.right.index(stage).permute((1, 0))
        updated = ()
        for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
            slot = (stage * SHAPE.warpgroups + GROUP) * SHAPE.slabs + slab
            pending = warpgroup_mma(ring.left.index(slot), right, partial, use_acc=False, is_async=True)
            if SCALED:
                left_scale = ring.left_scales.index(slot).load(gl.SliceLayout(1, layout))[:, None]
                if not late:
                    right_scale = ring.right_scales.index(stage).load(gl.SliceLayout(0, layout))[None, :]
            partial = warpgroup_mma_wait(0, [pending])
            if late:
                right_scale = ring.right_scales.index(stage).load(gl.SliceLayout(0, layout))[None, :]
            elif slab == SHAPE.slabs - 1:
                mbarrier.arrive(ring.empty.index(stage))
            if not SCALED:
                total = totals[slab] + partial
            elif left_scale.numel == 1 or right_scale.numel == 1:
                total = gl.fma(partial, left_scale * right_scale, totals[slab])
            else:
                total = gl.fma(partial * left_scale, right_scale, totals[slab])
            updated += (_pinned(total),)
        if late:
            mbarrier.arrive(ring.empty.index(stage))
        totals = updated
        position = _advance(position, SHAPE.stages)
    return totals, position


@gluon.jit
def _settle(pending: gl.tuple, IN_FLIGHT: gl.constexpr) -> Any:
    """Wait until at most `IN_FLIGHT` multiplications are unfinished."""
    totals = ()
    for slab in gl.static_range(len(pending)):
        totals += (warpgroup_mma_wait(IN_FLIGHT, [pending[slab]]),)
    return totals


@gluon.jit
def _chained(
    ring: Ring, position: gl.tuple, steps: gl.tensor, totals: gl.tuple, GROUP: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """Leave the sums in the tensor core, and release a stage once the step after it has been issued."""
    previous = position[0]
    for step in range(steps):
        stage = position[0]
        mbarrier.wait(ring.full.index(stage), position[1])
        right = ring.right.index(stage).permute((1, 0))
        pending = ()
        for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
            left = ring.left.index((stage * SHAPE.warpgroups + GROUP) * SHAPE.slabs + slab)
            pending += (warpgroup_mma(left, right, totals[slab], is_async=True),)
        totals = _settle(pending, SHAPE.slabs)
        mbarrier.arrive(ring.empty.index(previous), pred=step > 0)
        previous = stage
        position = _advance(position, SHAPE.stages)
    totals = _settle(totals, 0)
    mbarrier.arrive(ring.empty.index(previous), pred=steps > 0)
    return totals, position


@gluon.jit
def accumulate(
    ring: Ring, position: gl.tuple, steps: gl.tensor, GROUP: gl.constexpr, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """The main loop of warpgroup `GROUP`: the fp32 sum of each of its slabs over the next steps, and the next position."""
    totals = ()
    for _ in gl.static_range(gl.constexpr(SHAPE.slabs)):
        totals += (gl.full([SLAB, SHAPE.width], 0.0, gl.float32, sums_layout(SHAPE.width, ring.right.dtype)),)
    if FORMAT.fast_accum or not ring.right.dtype.is_fp8():
        result = _chained(ring, position, steps, totals, GROUP, SHAPE)
    else:
        result = _promoting(ring, position, steps, totals, GROUP, FORMAT.a.k != 0, SHAPE)
    return result

"""The ring of shared-memory stages between the warps that load and the warpgroups that multiply.

The left operand is the tensor core's tall side, in slabs of 64 rows. A stage holds one step of K, which is
128 values (64 if both operands are bf16), with its scales.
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
)

from tilemark.kernels.gemm.arguments import Side
from tilemark.kernels.gemm.scales import scale_address
from tilemark.kernels.runtime.overlap import admit_next_kernel, await_earlier_kernels

SLAB = gl.constexpr(64)


@dataclass(frozen=True)
class Shape:
    """`warpgroups` each multiply `slabs` slabs of the left operand by `width` rows of the right one.

    A is on the left unless the tile is `transposed`. `resident` blocks fit one SM. Each warpgroup has
    `outboxes` buffers from which TMA stores its output in the background; with none it stores from registers.
    Warpgroups that `take_turns` use the tensor cores in a fixed order, so that they do not all leave them idle at once.
    A tile may use only some `eighths` of its room along N, so that a row of tiles gives every SM the same share of B.
    A block with a `courier` passes each stored tile on to a device function.
    """

    warpgroups: int
    slabs: int
    width: int
    stages: int
    transposed: bool
    resident: int = 1
    outboxes: int = 0
    take_turns: bool = False
    courier: bool = False
    eighths: int = 8

    @property
    def leapfrogs(self) -> bool:
        """Whether a lone warpgroup has the registers to promote one step while it multiplies the next."""
        return self.warpgroups == self.slabs == self.resident == 1 and not self.courier

    @property
    def shallow(self) -> bool:
        """Whether the ring is so short that a microscaled left operand must not wait for the right one's stages."""
        return self.stages == 2

    @property
    def height(self) -> int:
        return 64 * self.warpgroups * self.slabs

    @property
    def m(self) -> int:
        return self.width if self.transposed else self.height

    @property
    def n(self) -> int:
        return (self.height if self.transposed else self.width) * self.eighths // 8

    @property
    def slab_rows(self) -> int:
        """The rows of the left operand that a slab holds."""
        return 8 * self.eighths if self.transposed else 64

    @property
    def right_rows(self) -> int:
        return self.width if self.transposed else self.n


class Buffers(NamedTuple):
    """One operand's part of every stage: boxes of rows, and each box's scales.

    A stage's `full` barrier opens when its bytes have landed, and `empty` when every warpgroup has read them.
    """

    data: Any
    scales: Any
    full: Any
    empty: Any


class Ring(NamedTuple):
    """Both operands have the same barriers, unless they are microscaled and the ring is `shallow`."""

    left: Any
    right: Any


@gluon.constexpr_function
def _scale_words(blocks: Any, rows: int, filled: int, left: bool) -> int:
    """The 32-bit words of scales that a box has in a step. A box with none still gets one.

    One that is not filled may lie across two blocks of 128 rows. On the right it gets a scale for every 8 rows.
    """
    if blocks.rows == 128 and filled < rows:
        return rows if left else rows // 8
    return rows * (2 if blocks.k == 16 else 1) if blocks.rows == 1 and blocks.k else 1


@gluon.jit
def _buffers(
    descriptor: tma.tensor_descriptor, barriers: gl.tuple, BLOCKS: gl.constexpr, LEFT: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    rows: gl.constexpr = descriptor.block_shape[0]
    boxes: gl.constexpr = SHAPE.stages * (SHAPE.warpgroups * SHAPE.slabs if LEFT else 1)
    words: gl.constexpr = _scale_words(BLOCKS, rows, SHAPE.slab_rows if LEFT else SHAPE.right_rows, LEFT)
    return Buffers(
        gl.allocate_shared_memory(descriptor.dtype, [boxes, rows, descriptor.block_shape[1]], descriptor.layout),
        gl.allocate_shared_memory(gl.float32, [boxes, words], gl.SwizzledSharedLayout(1, 1, 1, [0])),
        barriers[0],
        barriers[1],
    )


@gluon.jit
def _barriers(ARRIVALS: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    full = gl.allocate_shared_memory(gl.int64, [SHAPE.stages, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SHAPE.stages, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(gl.constexpr(SHAPE.stages)):
        mbarrier.init(full.index(stage), ARRIVALS)
        mbarrier.init(empty.index(stage), SHAPE.warpgroups)
    return full, empty


@gluon.jit
def make_ring(
    left: tma.tensor_descriptor,
    right: tma.tensor_descriptor,
    LEFT: gl.constexpr,
    RIGHT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    # Each loading warp arrives once for its bulk copies, and each of its threads once for the scales.
    left_arrivals: gl.constexpr = 33 if LEFT.k else 1
    right_arrivals: gl.constexpr = 33 if RIGHT.k else 1
    if LEFT.swizzled and SHAPE.shallow:
        left_barriers, right_barriers = _barriers(left_arrivals, SHAPE), _barriers(right_arrivals, SHAPE)
    else:
        left_barriers = _barriers(left_arrivals + right_arrivals, SHAPE)
        right_barriers = left_barriers
    ring = Ring(_buffers(left, left_barriers, LEFT, True, SHAPE), _buffers(right, right_barriers, RIGHT, False, SHAPE))
    fence_async_shared()
    return ring


@gluon.jit
def advance(position: gl.tuple, STAGES: gl.constexpr) -> Any:
    """A position is a stage and the parity of the lap."""
    wraps = position[0] == STAGES - 1
    return gl.where(wraps, 0, position[0] + 1), position[1] ^ wraps.to(gl.int32)


@gluon.jit
def previous(position: gl.tuple, SHAPE: gl.constexpr) -> gl.tensor:
    """The stage before. Triton would not carry a copy of it through a loop: it starts equal to its first update."""
    return gl.where(position[0] == 0, SHAPE.stages, position[0]) - 1


@gluon.jit
def _copy_scales(
    target: gl.shared_memory_descriptor,
    side: Side,
    first_row: gl.tensor,
    step: gl.tensor,
    ROWS: gl.constexpr,
    BLOCKS: gl.constexpr,
) -> None:
    """Scales go four bytes at a time, as a bulk copy would need M, and every group's start, to be a multiple of 4."""
    words = gl.arange(0, target.shape[0], gl.BlockedLayout([1], [32], [1], [0]))
    if BLOCKS.swizzled:
        per_row: gl.constexpr = 32 // BLOCKS.k
        block = 4 * gl.minimum(step * per_row + words % per_row, side.scale_pitch - 1)
        address = scale_address(side, first_row + words // per_row, block, BLOCKS).to(gl.pointer_type(gl.float32))
        address = gl.multiple_of(address, [4])
    else:
        address = scale_address(side, first_row + words * (ROWS // target.shape[0]), step, BLOCKS)
    async_copy.async_copy_global_to_shared(target, address)


@gluon.jit
def fill(
    buffers: Buffers,
    position: gl.tuple,
    descriptor: tma.tensor_descriptor,
    side: Side,
    first_row: gl.tensor,
    first: gl.tensor,
    last: gl.tensor,
    opening: gl.tensor,
    admitting: gl.tensor | None,
    ROWS: gl.constexpr,
    BLOCKS: gl.constexpr,
) -> Any:
    """Load one operand of a tile, `ROWS` to a box, from step `first` to step `last`. Return the next position.

    The `opening` call waits for the previous kernel, as late as it can: what comes before then costs no time. The next
    kernel may start after the `admitting` step, if there is one.
    """
    boxes: gl.constexpr = buffers.data.shape[0] // buffers.full.shape[0]
    for step in range(first, last):
        stage = position[0]
        full = buffers.full.index(stage)
        mbarrier.wait(buffers.empty.index(stage), position[1] ^ 1)
        mbarrier.expect(full, boxes * ROWS * descriptor.block_type.nbytes // descriptor.block_shape[0])
        if opening & (step == first):
            await_earlier_kernels()
        for box in gl.static_range(boxes):
            place = [side.origin + first_row + box * ROWS, step * descriptor.block_shape[1]]
            tma.async_copy_global_to_shared(descriptor, place, full, buffers.data.index(stage * boxes + box))
        if BLOCKS.k:
            for box in gl.static_range(boxes):
                scales = buffers.scales.index(stage * boxes + box)
                _copy_scales(scales, side, first_row + box * ROWS, step, descriptor.block_shape[0], BLOCKS)
            async_copy.mbarrier_arrive(full, increment_count=False)
        if admitting is not None and step == admitting:
            admit_next_kernel()
        position = advance(position, buffers.full.shape[0])
    return position

"""How a warpgroup of the persistent kernel finishes its slabs: joining the parts of a tile, scaling and storing."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.epilogue import apply_factors, load_factors, store_tile
from tilemark.kernels.gemm.hopper.pipeline import SLAB
from tilemark.kernels.gemm.hopper.schedule import Schedule, last_tile
from tilemark.kernels.gemm.partial_sums import PartialSums, add_slots, arrive
from tilemark.kernels.gemm.recipes import ScalingType

# A slab leaves in pieces of at most this many columns, which bounds the shared memory that rearranges it.
PIECE = gl.constexpr(64)


@gluon.jit
def _by_thread(slab: gl.tensor) -> Any:
    """A slab as a vector in which each thread's registers lie four in a row, so that a warp moves whole lines."""
    return slab.reshape(4, 2, 8, slab.shape[1] // 8, 4, 2).permute(3, 0, 2, 4, 1, 5).reshape(slab.numel)


@gluon.jit
def _as_slab(vector: gl.tensor, like: gl.tensor) -> Any:
    slab = vector.reshape(like.shape[1] // 8, 4, 8, 4, 2, 2).permute(1, 4, 2, 0, 3, 5).reshape(like.shape)
    return gl.convert_layout(slab, like.type.layout, assert_trivial=True)


@gluon.jit
def join_parts(
    totals: gl.tuple, sums: PartialSums, schedule: Schedule, GROUP: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """Add this block's part of its last tile. Return the whole sums and True if it was the last part."""
    slab_size: gl.constexpr = SLAB * SHAPE.width
    tile_size: gl.constexpr = SHAPE.height * SHAPE.width
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    tile, own = last_tile(schedule)
    # Read here, or the addresses are worked out ahead of the first turn and take registers from the main loop.
    block = gl.inline_asm_elementwise("mov.u32 $0, %ctaid.x;", "=r", [], gl.int32, False, 1)
    first, count = block - own, schedule.parts
    slots = sums.slots + GROUP * SHAPE.slabs * slab_size + gl.arange(0, slab_size, layout)
    for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
        vector = gl.convert_layout(_by_thread(totals[slab]), layout, assert_trivial=True)
        gl.store(slots + (block * tile_size + slab * slab_size), vector)
    complete = arrive(sums.counters + tile * SHAPE.warpgroups + GROUP, count)
    joined: gl.tuple = ()
    for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
        total = totals[slab]
        if complete:
            at_once: gl.constexpr = 4 if SHAPE.width <= 32 else 2 if SHAPE.width * SHAPE.slabs <= 64 else 1
            part = gl.convert_layout(_by_thread(total), layout, assert_trivial=True)
            total = _as_slab(
                add_slots(slots + (first * tile_size + slab * slab_size), count, tile_size, own, part, at_once), total
            )
        joined += (total,)
    return joined, complete


@gluon.constexpr_function
def _spread_layout() -> Any:
    return gl.BlockedLayout([1], [32], [4], [0])


@gluon.constexpr_function
def _store_layout(height: int, width: int) -> Any:
    run = min(8, height * width // 128)
    return gl.BlockedLayout([1, run], [32 * run // width, width // run], [4, 1], [1, 0])


@gluon.constexpr_function
def _factor_loads(format: Any, shape: Any) -> int:
    """Every warp on the GPU reads a scalar from one address, where the loads queue up, so it is read once."""
    varies = format.bias or format.a is ScalingType.RowWise
    return max(shape.slabs, shape.width // PIECE.value) if varies else 1


@gluon.jit
def prefetch_factors(
    call: Call, left_row: gl.tensor, right_row: gl.tensor, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """The scales and bias of slab i and of the i-th piece across, spread one to a thread to spare the registers."""
    width: gl.constexpr = min(PIECE, SHAPE.width)
    factors: gl.tuple = ()
    for piece in gl.static_range(_factor_loads(FORMAT, SHAPE)):
        left = left_row + piece % SHAPE.slabs * SHAPE.slab_rows + gl.arange(0, SLAB, _spread_layout())
        right = right_row + piece % (SHAPE.width // width) * width + gl.arange(0, width, _spread_layout())
        factors += (
            load_factors(call, right if SHAPE.transposed else left, left if SHAPE.transposed else right, FORMAT),
        )
    return factors


@gluon.jit
def _along(factor: gl.tensor, AXIS: gl.constexpr, LAYOUT: gl.constexpr) -> Any:
    """Lay a vector of factors along an axis of a piece. A scalar stays as it is."""
    if len(factor.shape) == 1:
        factor = gl.expand_dims(gl.convert_layout(factor, gl.SliceLayout(1 - AXIS, LAYOUT)), 1 - AXIS)
    return factor


@gluon.jit
def _pieces(slab: gl.tensor) -> Any:
    if slab.shape[1] <= PIECE:
        pieces = (slab,)
    else:
        first, second = gl.split(slab.reshape(SLAB, 2, slab.shape[1] // 2).permute(0, 2, 1))
        pieces = _pieces(first) + _pieces(second)
    return pieces


@gluon.jit
def make_outboxes(descriptor: tma.tensor_descriptor, GROUP: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    """A warpgroup's output descriptor and buffers, or nothing if it stores from registers."""
    outboxes: gl.tuple = (0,)
    if SHAPE.outboxes and SHAPE.warpgroups > GROUP:
        buffers = gl.allocate_shared_memory(descriptor.dtype, [SHAPE.outboxes, PIECE, PIECE], descriptor.layout)
        outboxes = descriptor, buffers
    return outboxes


@gluon.jit
def _store_rows(values: gl.tensor, call: Call, row: gl.tensor, column: gl.tensor, FILLED: gl.constexpr) -> None:
    """Only the first `FILLED` columns belong to this tile."""
    layout: gl.constexpr = values.type.layout
    rows = gl.arange(0, values.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, values.shape[1], gl.SliceLayout(0, layout))[None, :]
    store_tile(values, call, row + rows, column + columns, columns < FILLED)


@gluon.jit
def _post(pieces: gl.tuple, outboxes: gl.tuple, call: Call, FORMAT: gl.constexpr) -> None:
    """Hand pieces, each its values and its first row and column, to TMA through the outboxes."""
    descriptor, buffers = outboxes
    boxes: gl.constexpr = buffers.shape[0]
    for first in gl.static_range(0, len(pieces), boxes):
        tma.store_wait(0)
        for box in gl.static_range(boxes):
            buffers.index(box).store(pieces[first + box][0])
        fence_async_shared()
        for box in gl.static_range(boxes):
            _, row, column = pieces[first + box]
            # TMA stops at the end of the output, but not at the end of a group.
            if FORMAT.split == "" or row + PIECE <= call.a.rows:
                tma.async_copy_shared_to_global(descriptor, [call.a.origin + row, column], buffers.index(box))
            else:
                _store_rows(buffers.index(box).load(_store_layout(PIECE, PIECE)), call, row, column, PIECE)


@gluon.jit
def store_slabs(
    totals: gl.tuple,
    factors: gl.tuple,
    outboxes: gl.tuple,
    call: Call,
    left_row: gl.tensor,
    right_row: gl.tensor,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> None:
    width: gl.constexpr = min(PIECE, SHAPE.width)
    across: gl.constexpr = SHAPE.width // width
    m_axis: gl.constexpr = 1 if SHAPE.transposed else 0
    sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, 16])
    finished: gl.tuple = ()
    for slab in gl.static_range(gl.constexpr(SHAPE.slabs)):
        pieces = _pieces(totals[slab])
        for piece in gl.static_range(across):
            scale_a = factors[(piece if SHAPE.transposed else slab) % len(factors)][0]
            _, scale_b, bias = factors[(slab if SHAPE.transposed else piece) % len(factors)]
            laid = _along(scale_a, m_axis, sums), _along(scale_b, 1 - m_axis, sums), _along(bias, 1 - m_axis, sums)
            values = apply_factors(gl.convert_layout(pieces[piece], sums, assert_trivial=True), laid, FORMAT)
            values = values.to(call.out.dtype.element_ty)
            left, right = left_row + slab * SHAPE.slab_rows, right_row + piece * width
            finished += ((values.permute(1, 0), right, left) if SHAPE.transposed else (values, left, right),)
    if SHAPE.outboxes:
        _post(finished, outboxes, call, FORMAT)
    else:
        for piece in gl.static_range(len(finished)):
            rounded, row, column = finished[piece]
            rounded = gl.convert_layout(rounded, _store_layout(rounded.shape[0], rounded.shape[1]))
            _store_rows(
                rounded, call, row, column, SHAPE.slab_rows if SHAPE.transposed else SHAPE.n - piece % across * width
            )

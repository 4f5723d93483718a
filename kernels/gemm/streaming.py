"""The kernel for a few rows of A, in Gluon: B goes from global memory through registers into the tensor cores.

A block's warps take turns along K, so that narrow tiles fill the GPU and their sums meet in shared memory. Each thread
loads 16 bytes of a row at a time and decodes them where they are. That hands the tensor core the values of K out of
order, but in the same order for both operands, which a dot product does not notice.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from tilemark.kernels.gemm import tiled
from tilemark.kernels.gemm.arguments import Call, call_of, format_of, most_tiles
from tilemark.kernels.gemm.epilogue import apply_factors, load_factors, store_tile
from tilemark.kernels.gemm.head_start import prefetch_weights
from tilemark.kernels.gemm.plan import Plan, Workspace, kernel_step
from tilemark.kernels.gemm.posted_sums import join_posted, slot_words
from tilemark.kernels.gemm.problem import AnyProblem, Problem
from tilemark.kernels.gemm.recipes import FP32, ceil_div
from tilemark.kernels.gemm.scales import scale_address
from tilemark.kernels.gemm.streaming_model import Shape, choose
from tilemark.kernels.gemm.tiles import find_tile, map_tiles, warp_lanes
from tilemark.kernels.gemm.unpack import indices, load_words, shortfall, unpack_words
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import follow_previous_kernel, overlapping

# For all SMs together.
_HEAD_START_BYTES = 12 * 2**20
# Lines that are asked for too far ahead are evicted before their use, so only small weights gain.
_MOST_WEIGHT_BYTES = 2**24


@gluon.constexpr_function
def _sums_layout(warps: int) -> Any:
    return gl.NVMMADistributedLayout([2, 0], [warps, 1, 1], [1, 16, 8])


@gluon.jit
def _load_step(
    call: Call,
    row: gl.tensor,
    column: gl.tensor,
    step: gl.tensor,
    end: gl.tensor,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
) -> Any:
    b = load_words(call.b, column, step, end, SHAPE.n, SHAPE.step_bytes // 4, 4, FORMAT.b)
    a = load_words(call.a, row, step, end, SHAPE.m, SHAPE.step_bytes // 4, 4, FORMAT.a)
    if FORMAT.a.k == 128:
        warps, columns, rows = indices(SHAPE.n, SHAPE.m, _sums_layout(SHAPE.warps))
        piece = (step + warps) * (SHAPE.step_bytes // 16)
        rows = row + rows if FORMAT.a.rows == 1 else row
        columns = column + columns if FORMAT.b.rows == 1 else column
        scale_a = gl.load(scale_address(call.a, rows, piece // 8, FORMAT.a), piece < end, 0.0)
        scale_b = gl.load(scale_address(call.b, columns, piece // 8, FORMAT.b), piece < end, 0.0)
    else:
        scale_a, scale_b = 1.0, 1.0
    return a, b, scale_a, scale_b


@gluon.jit
def _add_step(total: gl.tensor, loaded: gl.tuple, call: Call, FORMAT: gl.constexpr, MODEST: gl.constexpr) -> Any:
    a, b, scale_a, scale_b = loaded
    layout: gl.constexpr = total.type.layout
    x = unpack_words(b[0], b[1], call.b.data.dtype.element_ty, FORMAT.b, MODEST)
    y = unpack_words(a[0], a[1], call.a.data.dtype.element_ty, FORMAT.a, MODEST).permute(0, 2, 1)
    x = gl.convert_layout(x, gl.DotOperandLayout(0, layout, 2), assert_trivial=True)
    y = gl.convert_layout(y, gl.DotOperandLayout(1, layout, 2), assert_trivial=True)
    if FORMAT.a.k == 128:
        total += mma_v2(x, y, gl.zeros_like(total)) * (scale_a * scale_b)
    else:
        total = mma_v2(x, y, total)
    return total


@gluon.jit
def accumulate(
    call: Call,
    row: gl.tensor,
    column: gl.tensor,
    first_step: gl.tensor,
    last_step: gl.tensor,
    FORMAT: gl.constexpr,
    SHAPE: gl.constexpr,
    MODEST: gl.constexpr,
) -> Any:
    """The main loop: the fp32 sums of a transposed tile over some steps of K."""
    end = gl.minimum(last_step * (SHAPE.step_bytes // 16), call.k_units // FORMAT.values_per_byte)
    total = gl.full([SHAPE.warps, SHAPE.n, SHAPE.m], 0.0, gl.float32, _sums_layout(SHAPE.warps))
    queue: gl.tuple = ()
    for turn in gl.static_range(gl.constexpr(SHAPE.ahead)):
        queue += (_load_step(call, row, column, first_step + turn * SHAPE.warps, end, FORMAT, SHAPE),)
    stride: gl.constexpr = SHAPE.ahead * SHAPE.warps
    for step in range(first_step + stride, last_step, stride):
        refilled: gl.tuple = ()
        for turn in gl.static_range(gl.constexpr(SHAPE.ahead)):
            total = _add_step(total, queue[turn], call, FORMAT, MODEST)
            refilled += (_load_step(call, row, column, step + turn * SHAPE.warps, end, FORMAT, SHAPE),)
        queue = refilled
    for turn in gl.static_range(gl.constexpr(SHAPE.ahead)):
        total = _add_step(total, queue[turn], call, FORMAT, MODEST)
    shares = gl.convert_layout(total, _output_layout(SHAPE))
    return gl.sum(shares, 0) * (shortfall(FORMAT.a, MODEST) * shortfall(FORMAT.b, MODEST))


@gluon.constexpr_function
def _output_layout(shape: Shape) -> Any:
    """The transposed tile spread evenly over the block, every thread holding all the warps' shares of its elements."""
    run = max(1, min(4, shape.m * shape.n // (32 * shape.warps)))
    across = min(32, shape.n // run)
    warps_across = min(shape.warps, shape.n // (run * across))
    return gl.BlockedLayout(
        [1, run, 1], [1, across, 32 // across], [1, warps_across, shape.warps // warps_across], [1, 2, 0]
    )


@gluon.jit(do_not_specialize=["call", "splits", "head_start"])
def streaming_gemm(
    call: Call, slots: gl.tensor, splits: gl.tensor, head_start: gl.tensor, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> None:
    index, split = gl.program_id(0) // splits, gl.program_id(0) % splits
    if FORMAT.split != "":
        follow_previous_kernel()
    tile_map = map_tiles(call, warp_lanes(FORMAT), FORMAT, SHAPE.m, SHAPE.n)
    if FORMAT.split != "" and index >= tile_map.total:
        return
    product, row, column = find_tile(index, call, tile_map, FORMAT, SHAPE.m, SHAPE.n)
    steps = gl.cdiv(product.k_units // FORMAT.values_per_byte, SHAPE.step_bytes // 16)
    first_step, last_step = split * steps // splits, (split + 1) * steps // splits
    layout: gl.constexpr = gl.SliceLayout(0, _output_layout(SHAPE))
    columns = gl.arange(0, SHAPE.n, gl.SliceLayout(1, layout))[:, None]
    rows = gl.arange(0, SHAPE.m, gl.SliceLayout(0, layout))[None, :]
    if FORMAT.split == "":
        if (row == 0) & (head_start > 0):
            first = first_step * SHAPE.step_bytes
            end = gl.minimum(last_step * SHAPE.step_bytes, call.k_units // FORMAT.values_per_byte * 16)
            prefetch_weights(call.b, column, first, gl.minimum(end, first + head_start), SHAPE.n, FORMAT)
        follow_previous_kernel(row | column | first_step | last_step)
    factors = load_factors(product, row + rows, column + columns, FORMAT)
    modest: gl.constexpr = FORMAT.a.e8m0 and FORMAT.values_per_byte == 2
    total = accumulate(product, row, column, first_step, last_step, FORMAT, SHAPE, modest)
    if modest:
        # Values up to 384 are modest. A tile that met a larger scale is not finite, and is done again.
        if gl.max(gl.where(gl.abs(total) < float("inf"), 0, 1).reshape(total.numel), 0) != 0:
            total = accumulate(product, row, column, first_step, last_step, FORMAT, SHAPE, False)
    first_slot = slots + index * (splits - 1) * slot_words(SHAPE.m * SHAPE.n, 32 * SHAPE.warps)
    total, complete = join_posted(total, first_slot, split, splits)
    if complete:
        store_tile(apply_factors(total, factors, FORMAT), product, row + rows, column + columns)


def _head_start(problem: AnyProblem, device: Device, shape: Shape, splits: int) -> int:
    """The bytes of each row that a block asks for ahead."""
    if not isinstance(problem, Problem) or problem.b.data.size * problem.b.data.dtype.itemsize > _MOST_WEIGHT_BYTES:
        return 0
    blocks = min(ceil_div(problem.n, shape.n) * splits, device.sm_count * shape.resident)
    return _HEAD_START_BYTES // (blocks * shape.n) // 128 * 128


def plan_with(problem: AnyProblem, device: Device, workspace: Workspace, shape: Shape, splits: int) -> Plan:
    tiles = most_tiles(problem, shape.m, shape.n)
    words = tiles * (splits - 1) * slot_words(shape.m * shape.n, 32 * shape.warps)
    step = kernel_step(
        device,
        streaming_gemm,
        tiles * splits,
        problem,
        lambda moved: {"call": call_of(moved)},
        slots=workspace.array("posted slots", (words,), FP32, zeroed=True).pointer(),
        splits=splits,
        head_start=_head_start(problem, device, shape, splits),
        FORMAT=format_of(problem),
        SHAPE=shape,
        num_warps=shape.warps,
        maxnreg=shape.registers,
        **overlapping(device),
    )
    return Plan("streaming", (step,))


def unmet(problem: AnyProblem, device: Device) -> str | None:
    return tiled.unmet(problem, device) if device.capability else "needs a GPU"


def prepare(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    return plan_with(problem, device, workspace, *choose(problem, device.sm_count)[1:])

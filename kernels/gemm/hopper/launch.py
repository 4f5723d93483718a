"""Set the persistent kernel up for a problem."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tilemark.kernels.gemm.arguments import PITCH_BYTES, Call, Side, call_of, format_of, most_tiles
from tilemark.kernels.gemm.hopper.kernel import persistent_gemm
from tilemark.kernels.gemm.hopper.output import PIECE
from tilemark.kernels.gemm.hopper.pipeline import SLAB, Shape
from tilemark.kernels.gemm.hopper.registers import registers_at_launch
from tilemark.kernels.gemm.hopper.right_operand import unpack_right
from tilemark.kernels.gemm.hopper.schedule import Schedule, deal
from tilemark.kernels.gemm.hopper.succession import head_start_of
from tilemark.kernels.gemm.plan import Step, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem, Problem
from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.runtime.bridge import Pointer, ShortDescriptor
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import overlapping


class Grid(NamedTuple):
    """The blocks to launch, and the most `parts` into which they cut the last tiles: see `Schedule`.

    Blocks that are `clustered` start in twos, on neighbouring SMs. If those ask for the same weights at once they get
    one answer.
    """

    blocks: int
    parts: int = 1
    clustered: bool = False


class Delivery(NamedTuple):
    """What a courier does with each tile: a device function, and its first argument for a problem."""

    function: Any = None
    cargo: Callable[[AnyProblem], tuple[Any, ...]] = lambda _: ()


_NO_DELIVERY = Delivery()


@cache
def _layout(row_bytes: int, bits: int) -> Any:
    return gl.NVMMASharedLayout(swizzle_byte_width=min(row_bytes, 128), element_bitwidth=bits)


def _descriptor(side: Side, groups: int, k_bytes: int, rows: int, filled: int, step_bytes: int) -> Any:
    """A stack of operands is read as one tall matrix. A copy fills the first `filled` of a box's `rows`."""
    size = side.data.dtype.primitive_bitwidth // 8
    shape = [side.rows * (groups if side.group_pitch else 1), k_bytes // size]
    strides = [side.pitch * PITCH_BYTES // size, 1]
    block = [rows, step_bytes // size]
    return ShortDescriptor(side.data, shape, strides, block, _layout(step_bytes, 8 * size), rows=filled)


def _output_descriptor(call: Call) -> Any:
    """For a 16-bit output."""
    shape, strides = [call.a.rows, call.b.rows], [call.out_pitch * PITCH_BYTES // 2, 1]
    return TensorDescriptor(call.out, shape, strides, [PIECE.value, PIECE.value], _layout(2 * PIECE.value, 16))


def steps_along_k(problem: AnyProblem) -> int:
    return ceil_div(problem.k * problem.a.data.dtype.itemsize, 128)


def steps_with(
    problem: AnyProblem,
    device: Device,
    workspace: Workspace,
    shape: Shape,
    grid: Grid,
    delivery: Delivery = _NO_DELIVERY,
) -> tuple[Step, ...]:
    """The product's launch, after one that unpacks its right operand if the recipe is microscaled."""
    per_byte, k_bytes = problem.recipe.values_per_byte, problem.a.data.shape[-1] * problem.a.data.dtype.itemsize
    before, unpacked = (
        unpack_right(problem, device, workspace, shape.transposed) if problem.recipe.a.swizzled else ((), None)
    )

    def addresses(moved: AnyProblem) -> dict[str, Any]:
        call = call_of(moved)
        left, right = (call.b, call.a) if shape.transposed else (call.a, call.b)
        if unpacked is None:
            right_descriptor = _descriptor(right, call.groups, k_bytes, shape.width, shape.right_rows, 128)
        else:
            left = left._replace(data=Pointer(left.data.address, gl.uint32))
            right = right._replace(data=unpacked.pointer(), pitch=2 * unpacked.shape[1] // PITCH_BYTES)
            right_descriptor = _descriptor(right, 1, 2 * unpacked.shape[1], shape.width, shape.width, 256)
        left_descriptor = _descriptor(left, call.groups, k_bytes, SLAB.value, shape.slab_rows, 128 // per_byte)
        out = _output_descriptor(call) if shape.outboxes else None
        return {
            "left": left_descriptor,
            "right": right_descriptor,
            "out": out,
            "call": call,
            "cargo": delivery.cargo(moved),
        }

    steps, sharers = steps_along_k(problem), grid.blocks * (grid.parts > 1)
    if isinstance(problem, Problem):
        schedule = deal(most_tiles(problem, shape.m, shape.n), grid.blocks, steps, grid.parts)
    else:
        schedule = Schedule(steps, 0, 0, grid.parts, 0)
    step = kernel_step(
        device,
        persistent_gemm,
        grid.blocks,
        problem,
        addresses,
        sums=workspace.partial_sums(sharers * shape.height * shape.width, sharers * shape.warpgroups),
        schedule=schedule,
        head_start=head_start_of(problem, device.sm_count, shape, grid.blocks),
        DELIVER=delivery.function,
        FORMAT=format_of(problem),
        SHAPE=shape,
        clustered=1 + grid.clustered,
        num_warps=4,
        maxnreg=registers_at_launch(shape),
        **overlapping(device),
    )
    return (*before, step)

"""Set the persistent kernel up for a problem."""

from functools import cache
from typing import Any, NamedTuple

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tilemark.kernels.gemm.arguments import PITCH_BYTES, Side, call_of, format_of
from tilemark.kernels.gemm.hopper.kernel import persistent_gemm, registers_at_launch
from tilemark.kernels.gemm.hopper.pipeline import SLAB, STEP_BYTES, Shape
from tilemark.kernels.gemm.hopper.schedule import Schedule
from tilemark.kernels.gemm.launch_order import overlapping
from tilemark.kernels.gemm.plan import Step, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.runtime.device import Device


class Grid(NamedTuple):
    """The blocks to launch, and how they share the last tiles."""

    blocks: int
    shared_tiles: int = 0
    sharers: int = 1


@cache
def _layout(bits: int) -> Any:
    return gl.NVMMASharedLayout(swizzle_byte_width=STEP_BYTES.value, element_bitwidth=bits)


def _descriptor(side: Side, groups: int, k: int, rows: int) -> Any:
    """A stack of operands is read as one tall matrix."""
    bits = side.data.dtype.primitive_bitwidth
    shape = [side.rows * (groups if side.group_pitch else 1), k]
    strides = [side.pitch * PITCH_BYTES * 8 // bits, 1]
    return TensorDescriptor(side.data, shape, strides, [rows, STEP_BYTES.value * 8 // bits], _layout(bits))


def steps_along_k(problem: AnyProblem) -> int:
    return ceil_div(problem.k * problem.a.data.dtype.itemsize, STEP_BYTES.value)


def step_with(problem: AnyProblem, device: Device, workspace: Workspace, shape: Shape, grid: Grid) -> Step:
    def addresses(moved: AnyProblem) -> dict[str, Any]:
        call = call_of(moved)
        left, right = (call.b, call.a) if shape.transposed else (call.a, call.b)
        return {
            "left": _descriptor(left, call.groups, moved.k, SLAB.value),
            "right": _descriptor(right, call.groups, moved.k, shape.width),
            "call": call,
        }

    slots = grid.shared_tiles + grid.sharers if grid.shared_tiles else 0
    return kernel_step(
        device,
        persistent_gemm,
        grid.blocks,
        problem,
        addresses,
        sums=workspace.partial_sums(slots * shape.m * shape.n, grid.shared_tiles * shape.warpgroups),
        schedule=Schedule(steps_along_k(problem), grid.shared_tiles, grid.sharers),
        FORMAT=format_of(problem),
        SHAPE=shape,
        num_warps=4,
        maxnreg=registers_at_launch(shape),
        **overlapping(device),
    )

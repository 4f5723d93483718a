"""A problem as every GEMM kernel takes it: a `Call` of run-time values and a `Format` of compile-time ones."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import triton

from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Operand, Problem, Split
from tilemark.kernels.gemm.recipes import FP32, Scaling, ScalingType, ceil_div, round_up
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.bridge import Pointer, triton_type

# Pitches travel in these units, so that a kernel knows its rows are aligned without being compiled for each size.
PITCH_BYTES = 16
_ABSENT = Pointer(0, triton_type(FP32))


class Side(NamedTuple):
    """An operand as `rows` rows with K contiguous, and its scales.

    `pitch` and `group_pitch` count 16 bytes. `scale_pitch` is the stride that the scale layout needs. `scale_size` is
    the number of scales, for each group if the operand is a stack. `origin` is the row of the whole operand at which
    `data` points, for kernels that address by coordinates.
    """

    data: Any
    scale: Any
    global_scale: Any
    rows: Any
    pitch: Any
    group_pitch: Any
    scale_pitch: Any
    scale_size: Any
    origin: Any


class Call(NamedTuple):
    """Everything that a kernel reads and writes. `k_units` is K over 16; what is absent is a null pointer."""

    a: Side
    b: Side
    out: Any
    out_pitch: Any
    out_group_pitch: Any
    bias: Any
    k_units: Any
    offs: Any
    groups: Any


@dataclass(frozen=True)
class Format:
    """What a kernel is specialised on. `split` is a `Split`'s value, or "" for a dense product.

    A kernel searches `group_runs` runs of `group_lanes` groups for the one that holds a tile.
    """

    a: ScalingType
    b: ScalingType
    values_per_byte: int
    two_level: bool
    fast_accum: bool
    bias: bool
    split: str
    group_lanes: int
    group_runs: int


def format_of(problem: AnyProblem) -> Format:
    recipe = problem.recipe
    a, b = recipe.a.type, recipe.b.type
    if isinstance(problem, Problem):
        # PyTorch adds no bias to an empty sum.
        bias, split, lanes = problem.bias is not None and problem.k > 0, "", 32
    else:
        # One lane a group, and one for the rows past the last offset.
        bias, split, lanes = False, problem.split.value, max(32, triton.next_power_of_2(problem.groups + 1))
    # Beyond 128 lanes, one table of all the groups does not fit the registers.
    runs = lanes // 32 if lanes > 128 else 1
    return Format(a, b, recipe.values_per_byte, recipe.two_level, problem.fast_accum, bias, split, lanes // runs, runs)


def _pointer(array: Array | None, dtype: Any = None) -> Pointer:
    return _ABSENT if array is None else array.pointer(dtype)


def _pitch(array: Array, axis: int, unit_axis: int) -> int:
    """An axis of one element may have any stride, so it is given the dense one."""
    if len(array.shape) < -axis:
        return 0
    stride = array.strides[axis] if array.shape[axis] > 1 else array.shape[unit_axis]
    return stride * array.dtype.itemsize // PITCH_BYTES


def _side(operand: Operand, scaling: Scaling, rows: int, k: int, row_axis: int, k_axis: int) -> Side:
    data, scale = operand.data, operand.scale
    along = round_up(scaling.blocks(rows, k)[1], 4)
    scale_size = scale.size // data.shape[0] if len(data.shape) == 3 else scale.size
    if scaling.swizzled:
        scale_pitch = ceil_div(along, 4)
    elif scaling.block_rows == 128:
        scale_pitch = along
    else:
        # A row's only scale serves for every block along K.
        scale_pitch = rows if scale_size > rows else 0
    return Side(
        data.pointer(),
        scale.pointer(np.uint8 if scaling.swizzled else None),
        _pointer(operand.global_scale),
        rows,
        _pitch(data, row_axis, k_axis),
        _pitch(data, -3, k_axis),
        scale_pitch,
        scale_size,
        0,
    )


def call_of(problem: AnyProblem) -> Call:
    return Call(
        _side(problem.a, problem.recipe.a, problem.m, problem.k, -2, -1),
        _side(problem.b, problem.recipe.b, problem.n, problem.k, -1, -2),
        problem.out.pointer(),
        _pitch(problem.out, -2, -1),
        _pitch(problem.out, -3, -1),
        _pointer(problem.bias if isinstance(problem, Problem) else None),
        problem.k // 16,
        _pointer(problem.offs if isinstance(problem, GroupedProblem) else None),
        problem.groups if isinstance(problem, GroupedProblem) else 1,
    )


def most_tiles(problem: AnyProblem, block_m: int, block_n: int) -> int:
    """The number of output tiles, or a bound on it where the groups' sizes are known only on the device."""
    down, across = ceil_div(problem.m, block_m), ceil_div(problem.n, block_n)
    if isinstance(problem, Problem):
        return down * across
    if problem.split is Split.M:
        return min(problem.m, down + problem.groups) * across
    if problem.split is Split.N:
        return down * min(problem.n, across + problem.groups)
    return problem.groups * down * across

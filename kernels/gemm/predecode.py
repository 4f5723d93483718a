"""Microscaled products with many rows: decode both operands once, then multiply them as a rowwise problem.

bf16 holds every decoded value. MXFP4 goes to e4m3 instead, at twice the tensor cores' rate, with one power of two for
each row. That is exact while a row's scales span at most 2^14, so the pass marks the rows that lost anything and a last
kernel recomputes the tiles that they touch. No decision is taken on the host.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.gemm import tiled
from tilemark.kernels.gemm.arguments import Call, Side, call_of, format_of, most_tiles
from tilemark.kernels.gemm.decode import load_decoded, load_elements, load_scale_codes
from tilemark.kernels.gemm.launch_order import follow_previous_kernel, overlapping
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.plan import Plan, Step, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Operand
from tilemark.kernels.gemm.recipes import BF16, E4M3, FP32, RECIPES, ceil_div
from tilemark.kernels.gemm.scales import decode_scale, output_scale
from tilemark.kernels.gemm.tiles import ALL_COLUMNS, count_tiles, find_tile, from_stack
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.device import Device

# A block decodes all of K for this many rows.
ROWS = tl.constexpr(8)
BLOCK_K = tl.constexpr(1024)
# A row's largest scale becomes 2^6, as 6 * 2^6 fits e4m3; 2^-8 then keeps 0.5 at e4m3's smallest value.
_TOP_EXPONENT = tl.constexpr(6)
_EXACT_SPAN = tl.constexpr(14)


class Decoded(NamedTuple):
    """Dense rows of both operands, A's first, each with a scale and a byte that is 1 if it is not exact."""

    data: Any
    scale: Any
    inexact: Any


@triton.jit
def _rebased(
    side: Side, rows: tl.tensor, first_k: tl.tensor, k_units: tl.tensor, top: tl.tensor, FORMAT: tl.constexpr
) -> Any:
    """fp32 values over their row's scale. One that is too small for fp32 stays above zero, and so counts as lost."""
    codes = load_scale_codes(side, rows, first_k, k_units, FORMAT.a, BLOCK_K).to(tl.int32)
    factors = (tl.maximum(codes - top[:, None] + (127 + _TOP_EXPONENT), 1) << 23).to(tl.float32, bitcast=True)
    return (load_elements(side, rows, first_k, k_units, FORMAT, BLOCK_K) * factors[:, :, None]).reshape(ROWS, BLOCK_K)


@triton.jit
def _scale_range(side: Side, rows: tl.tensor, k_units: tl.tensor, FORMAT: tl.constexpr) -> Any:
    """Each row's smallest and largest e8m0 byte."""
    span: tl.constexpr = 4 * BLOCK_K
    low, high = tl.full((ROWS, span // 32), 255, tl.int32), tl.zeros((ROWS, span // 32), tl.int32)
    for first_k in range(0, 16 * k_units, span):
        codes = load_scale_codes(side, rows, first_k, k_units, FORMAT.a, span).to(tl.int32)
        inside = first_k + 32 * tl.arange(0, span // 32)[None, :] < 16 * k_units
        low, high = tl.where(inside, tl.minimum(low, codes), low), tl.maximum(high, codes)
    return tl.min(low, 1), tl.max(high, 1)


@triton.jit
def _decode_rows(
    side: Side, row: tl.tensor, k_units: tl.tensor, decoded: Decoded, first: tl.tensor, FORMAT: tl.constexpr
) -> None:
    """Decode `ROWS` rows of a side. `first` is where the side's rows start in `decoded`."""
    rows = row + tl.arange(0, ROWS)
    inside = rows < side.rows
    targets = first + side.origin + rows
    rebase: tl.constexpr = decoded.data.dtype.element_ty.is_fp8()
    if rebase:
        low, top = _scale_range(side, rows, k_units, FORMAT)
        scales = decode_scale(top, FORMAT.a) * 2.0**-_TOP_EXPONENT
    else:
        scales = tl.zeros((ROWS,), tl.float32) + output_scale(side, rows, FORMAT.a, FORMAT.two_level)
    tl.store(decoded.scale + targets, scales, inside)
    starts = decoded.data + targets.to(tl.int64)[:, None] * k_units * 16
    for block in tl.range(tl.cdiv(k_units, BLOCK_K // 16), num_stages=3):
        if rebase:
            values = _rebased(side, rows, block * BLOCK_K, k_units, top, FORMAT).to(tl.float8e4nv)
        else:
            values = load_decoded(side, rows, block * BLOCK_K, k_units, FORMAT, BLOCK_K)
        k = block * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
        tl.store(starts + k, values, inside[:, None] & (k < 16 * k_units))
    if rebase:
        inexact = tl.zeros((ROWS,), tl.int32)
        # A wide span often comes from all-zero blocks alone, so it is only a reason to look at the values.
        if tl.max(tl.where(inside, top - low, 0), 0) > _EXACT_SPAN:
            for first_k in range(0, 16 * k_units, BLOCK_K):
                exact = _rebased(side, rows, first_k, k_units, top, FORMAT)
                inexact |= tl.max((exact.to(tl.float8e4nv).to(tl.float32) != exact).to(tl.int32), 1)
        tl.store(decoded.inexact + targets, inexact.to(tl.int8), inside)


@triton.jit(do_not_specialize=["call", "a_blocks", "b_first"])
def decode_operands(call: Call, decoded: Decoded, a_blocks: tl.int32, b_first: tl.int32, FORMAT: tl.constexpr) -> None:
    follow_previous_kernel()
    index, lanes = tl.program_id(0), tl.arange(0, FORMAT.group_lanes)[None, :]
    if index >= a_blocks:
        bands = tl.cdiv(call.b.rows, ROWS)
        side = from_stack(call.b, (index - a_blocks) // bands)
        _decode_rows(side, (index - a_blocks) % bands * ROWS, call.k_units, decoded, b_first, FORMAT)
    elif index < count_tiles(call, lanes, FORMAT, ROWS, ALL_COLUMNS):
        product, row, _ = find_tile(index, call, lanes, FORMAT, ROWS, ALL_COLUMNS)
        _decode_rows(product.a, row, product.k_units, decoded, 0, FORMAT)


@triton.jit
def _any_inexact(marks: tl.tensor, first: tl.tensor, end: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    rows = first + tl.arange(0, COUNT)
    return tl.max(tl.load(marks + rows, rows < end, 0).to(tl.int32), 0)


@triton.jit(do_not_specialize=["call", "b_first"])
def repair_tiles(
    call: Call, marks: tl.tensor, sums: PartialSums, b_first: tl.int32, FORMAT: tl.constexpr, TILE: tl.constexpr
) -> None:
    """Recompute, through bf16, the tiles that used an inexact row. The first loop finds out if there is any."""
    follow_previous_kernel()
    lanes = tl.arange(0, FORMAT.group_lanes)[None, :]
    # Sixteen marks to a load. The few between A's rows and B's are stale, which at worst costs the second loop.
    count = (b_first + call.groups * call.b.rows) // 16 * 16
    found = 0
    for first in range(0, count, 16384):
        found |= _any_inexact(marks, first, count, 16384)
    if found != 0:
        for index in range(tl.program_id(0), count_tiles(call, lanes, FORMAT, TILE.m, TILE.n), tl.num_programs(0)):
            product, row, column = find_tile(index, call, lanes, FORMAT, TILE.m, TILE.n)
            inexact = _any_inexact(marks + product.a.origin, row, product.a.rows, TILE.m)
            inexact |= _any_inexact(marks + b_first + product.b.origin, column, product.b.rows, TILE.n)
            if inexact != 0:
                tiled.compute_tile(index, 0, 1, call, sums, FORMAT, TILE)


def unmet(problem: AnyProblem, device: Device) -> str | None:
    if not problem.recipe.a.swizzled:
        return f"{problem.recipe.name} operands need no decoding"
    return tiled.unmet(problem, device) if problem.k else "K is 0"


def _rowwise(problem: AnyProblem, data: Array, scale: Array, b_first: int) -> AnyProblem:
    """The product of the decoded rows."""
    n, k = problem.n, problem.k
    a = Operand(data._replace(shape=(problem.m, k)), scale._replace(shape=(problem.m,)))
    stack = (problem.groups,) if isinstance(problem, GroupedProblem) else ()
    b = Operand(
        Array(
            data.address + b_first * k * data.dtype.itemsize,
            (*stack, k, n),
            (k * n, 1, k)[-2 - len(stack) :],
            data.dtype,
            data.gpu,
        ),
        Array(scale.address + b_first * FP32.itemsize, (*stack, 1, n), (n, n, 1)[-2 - len(stack) :], FP32, data.gpu),
    )
    return replace(problem, recipe=RECIPES["rowwise"], a=a, b=b)


def prepare(
    problem: AnyProblem, device: Device, workspace: Workspace, multiply: Callable[[AnyProblem, Device, Workspace], Plan]
) -> Plan:
    """`multiply` sets up the rowwise product of the decoded operands."""
    rebase = problem.recipe.name == "mxfp4" and not 0 < device.capability < 89
    b_rows = problem.n * (problem.groups if isinstance(problem, GroupedProblem) else 1)
    b_first = ceil_div(problem.m, 16) * 16
    data = workspace.array("decoded", (b_first + b_rows, problem.k), E4M3 if rebase else BF16)
    scale = workspace.array("decoded scales", (b_first + b_rows,), FP32)
    marks = workspace.array("inexact rows", (b_first + b_rows,), np.int8, zeroed=True).pointer()
    a_blocks = most_tiles(problem, ROWS.value, ALL_COLUMNS.value)

    def bind(kernel: Any, blocks: int, **fixed: Any) -> Step:
        fixed |= {"b_first": b_first, "FORMAT": format_of(problem), **overlapping(device)}
        return kernel_step(device, kernel, blocks, problem, lambda moved: {"call": call_of(moved)}, **fixed)

    def through_decoded(step: Step) -> Step:
        return Step(step.launch, lambda moved: step.relocate(_rowwise(moved, data, scale, b_first)))

    decoded = Decoded(data.pointer(), scale.pointer(), marks)
    product = multiply(_rowwise(problem, data, scale, b_first), device, workspace)
    steps = [bind(decode_operands, a_blocks + b_rows // ROWS.value, decoded=decoded, a_blocks=a_blocks, num_warps=4)]
    steps += map(through_decoded, product.steps)
    if rebase:
        tile = tiled.choose_tile(problem)
        blocks = min(device.sm_count, most_tiles(problem, tile.m, tile.n))
        options = tiled.launch_options(tile, device)
        steps.append(bind(repair_tiles, blocks, marks=marks, sums=workspace.partial_sums(0, 0), TILE=tile, **options))
    return Plan(f"predecoded to {'e4m3' if rebase else 'bf16'}, {product.route}", tuple(steps))

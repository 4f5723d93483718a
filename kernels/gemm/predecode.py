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
from tilemark.kernels.gemm.decode import load_decoded
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.plan import Plan, Step, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, Operand
from tilemark.kernels.gemm.recipes import BF16, E4M3, FP32, RECIPES, ceil_div, round_up
from tilemark.kernels.gemm.scales import FIRST_WITH_FP8, decode_scale, output_scale, scale_address
from tilemark.kernels.gemm.tiles import ALL_COLUMNS, block_lanes, find_tile, map_tiles
from tilemark.kernels.gemm.views import from_stack, row_starts
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.bridge import capability
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import follow_previous_kernel, overlapping

# A block decodes all of K for some rows, this many values at a time.
_TILE_VALUES = tl.constexpr(8192)
_LONGEST_STEP, _SHORTEST_STEP = 1024, 256
# A row's largest scale becomes 2^6, as 6 * 2^6 fits e4m3; 2^-8 then keeps 0.5 at e4m3's smallest value.
_TOP_EXPONENT = tl.constexpr(6)
_EXACT_SPAN = tl.constexpr(14)
_PASS_US = 3
_PASS_BYTES_PER_US = 3.8e6


class Decoded(NamedTuple):
    """Dense rows of both operands, A's first, each with a scale and a byte that is 1 if it is not exact."""

    data: Any
    scale: Any
    inexact: Any


@triton.jit
def _pick_bytes(low: tl.tensor, high: tl.tensor, selector: tl.tensor) -> tl.tensor:
    """Byte i of the result is the one of these eight that the selector's nibble i, which is below 8, names."""
    if capability():
        picked = tl.inline_asm_elementwise(
            "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", [low, high, selector], tl.uint32, True, 1
        )
    else:
        picked = 0
        for byte in tl.static_range(4):
            index = selector >> 4 * byte & 7
            picked |= (tl.where(index < 4, low, high) >> index % 4 * 8 & 0xFF) << 8 * byte
    return picked


@triton.jit
def _scale_bytes(
    side: Side, rows: tl.tensor, first_k: tl.tensor, k_units: tl.tensor, BLOCKS: tl.constexpr, SPAN: tl.constexpr
) -> Any:
    """The e8m0 bytes of `SPAN` values, zero past K. They are read four at a time, as only words can be loaded ahead."""
    first = first_k // 32 + 4 * tl.arange(0, SPAN // 128)[None, :]
    address = scale_address(side, rows[:, None], first, BLOCKS).to(tl.pointer_type(tl.int32))
    words, byte = tl.load(tl.multiple_of(address, [4, 4]), 2 * first < k_units, 0), tl.arange(0, 4)[None, None, :]
    codes = tl.where(2 * (first[:, :, None] + byte) < k_units, words[:, :, None] >> 8 * byte & 0xFF, 0)
    return codes.reshape(rows.numel, SPAN // 32)


@triton.jit
def _rebase(
    side: Side,
    rows: tl.tensor,
    first_k: tl.tensor,
    k_units: tl.tensor,
    top: tl.tensor,
    FORMAT: tl.constexpr,
    CHECK: tl.constexpr,
) -> tl.tensor:
    """MXFP4 over its rows' scales, as words of e4m3; or with `CHECK`, words that are not zero where that rounds.

    A block has only eight magnitudes, so they are converted once and the codes look them up.
    """
    step: tl.constexpr = _TILE_VALUES // rows.numel
    codes = _scale_bytes(side, rows, first_k, k_units, FORMAT.a, step)
    # A factor that is too small for fp32 stays above zero, so that its values count as rounded.
    factors = (tl.maximum(codes - top[:, None] + (127 + _TOP_EXPONENT), 2) << 23).to(tl.float32, bitcast=True)
    low, high = tl.zeros(codes.shape, tl.uint32), tl.zeros(codes.shape, tl.uint32)
    for code in tl.static_range(1, 8):
        exact = factors * (code / 2 if code < 4 else (2 + code % 2) << code // 2 - 2)
        entry = exact.to(tl.float8e4nv)
        entry = (entry.to(tl.float32) != exact if CHECK else entry.to(tl.uint8, bitcast=True)).to(tl.uint32)
        if code < 4:
            low |= entry << 8 * code
        else:
            high |= entry << 8 * (code - 4)
    offsets = first_k // step * (step // 8) + tl.arange(0, step // 8)[None, :]
    starts = tl.multiple_of(row_starts(side, rows).to(tl.pointer_type(tl.uint32)), 16)[:, None]
    words = tl.load(starts + offsets, offsets < k_units // 2 * 4, 0).reshape(rows.numel, step // 32, 4)
    halves: tl.tuple = ()
    for half in tl.static_range(2):
        picked = _pick_bytes(low[:, :, None], high[:, :, None], (words & 0x77777777) >> 16 * half)
        if not CHECK:
            picked |= _pick_bytes(words << 4, words, tl.full((), 0x5140 + 0x2222 * half, tl.uint32)) & 0x80808080
        halves += (picked,)
    return tl.join(halves[0], halves[1]).reshape(rows.numel, step // 4)


@triton.jit
def _scale_range(side: Side, rows: tl.tensor, k_units: tl.tensor, FORMAT: tl.constexpr) -> Any:
    """Each row's smallest and largest e8m0 byte."""
    span: tl.constexpr = 4 * _TILE_VALUES // rows.numel
    low, high = tl.full((rows.numel, span // 32), 255, tl.int32), tl.zeros((rows.numel, span // 32), tl.int32)
    for first_k in range(0, 16 * k_units, span):
        codes = _scale_bytes(side, rows, first_k, k_units, FORMAT.a, span)
        inside = first_k + 32 * tl.arange(0, span // 32)[None, :] < 16 * k_units
        low, high = tl.where(inside, tl.minimum(low, codes), low), tl.maximum(high, codes)
    return tl.min(low, 1), tl.max(high, 1)


@triton.jit
def _decode_rows(
    side: Side, rows: tl.tensor, k_units: tl.tensor, decoded: Decoded, first: tl.tensor, FORMAT: tl.constexpr
) -> None:
    """Decode some rows of a side. `first` is where the side's rows start in `decoded`."""
    step: tl.constexpr = _TILE_VALUES // rows.numel
    inside = rows < side.rows
    targets = first + side.origin + rows
    starts = decoded.data + targets.to(tl.int64)[:, None] * k_units * 16
    if decoded.data.dtype.element_ty.is_fp8():
        low, top = _scale_range(side, rows, k_units, FORMAT)
        tl.store(decoded.scale + targets, decode_scale(top, FORMAT.a) * 2.0**-_TOP_EXPONENT, inside)
        starts = tl.multiple_of(starts.to(tl.pointer_type(tl.uint32)), [16, 16])
        for block in tl.range(tl.cdiv(k_units, step // 16), num_stages=3):
            words = block * (step // 4) + tl.arange(0, step // 4)[None, :]
            rebased = _rebase(side, rows, block * step, k_units, top, FORMAT, False)
            tl.store(starts + words, rebased, inside[:, None] & (words < 4 * k_units))
        inexact = tl.zeros(rows.shape, tl.uint32)
        # A wide span often comes from all-zero blocks alone, so it is only a reason to look at the values.
        if tl.max(tl.where(inside, top - low, 0), 0) > _EXACT_SPAN:
            for first_k in range(0, 16 * k_units, step):
                inexact |= tl.max(_rebase(side, rows, first_k, k_units, top, FORMAT, True), 1)
        tl.store(decoded.inexact + targets, (inexact != 0).to(tl.int8), inside)
    else:
        scales = tl.zeros(rows.shape, tl.float32) + output_scale(side, rows, FORMAT.a, FORMAT.two_level)
        tl.store(decoded.scale + targets, scales, inside)
        for block in tl.range(tl.cdiv(k_units, step // 16), num_stages=3):
            k = block * step + tl.arange(0, step)[None, :]
            values = load_decoded(side, rows, block * step, k_units, FORMAT, step)
            tl.store(starts + k, values, inside[:, None] & (k < 16 * k_units))


@triton.jit(do_not_specialize=["call", "a_blocks", "b_first"])
def decode_operands(
    call: Call, decoded: Decoded, a_blocks: tl.int32, b_first: tl.int32, FORMAT: tl.constexpr, ROWS: tl.constexpr
) -> None:
    follow_previous_kernel()
    index, rows = tl.program_id(0), tl.arange(0, ROWS)
    if index >= a_blocks:
        bands = tl.cdiv(call.b.rows, ROWS)
        side = from_stack(call.b, (index - a_blocks) // bands)
        _decode_rows(side, (index - a_blocks) % bands * ROWS + rows, call.k_units, decoded, b_first, FORMAT)
    else:
        tile_map = map_tiles(call, block_lanes(FORMAT), FORMAT, ROWS, ALL_COLUMNS)
        if index < tile_map.total:
            product, row, _ = find_tile(index, call, tile_map, FORMAT, ROWS, ALL_COLUMNS)
            _decode_rows(product.a, row + rows, product.k_units, decoded, 0, FORMAT)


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
    # Sixteen marks to a load. The few between A's rows and B's are stale, which at worst costs the second loop.
    count = (b_first + call.groups * call.b.rows) // 16 * 16
    found = 0
    for first in range(0, count, 16384):
        found |= _any_inexact(marks, first, count, 16384)
    if found != 0:
        tile_map = map_tiles(call, block_lanes(FORMAT), FORMAT, TILE.m, TILE.n)
        for index in range(tl.program_id(0), tile_map.total, tl.num_programs(0)):
            product, row, column = find_tile(index, call, tile_map, FORMAT, TILE.m, TILE.n)
            inexact = _any_inexact(marks + product.a.origin, row, product.a.rows, TILE.m)
            inexact |= _any_inexact(marks + b_first + product.b.origin, column, product.b.rows, TILE.n)
            if inexact != 0:
                tiled.compute_tile(index, 0, 1, call, tile_map, sums, FORMAT, TILE)


def unmet(problem: AnyProblem, device: Device) -> str | None:
    if not problem.recipe.a.swizzled:
        return f"{problem.recipe.name} operands need no decoding"
    return tiled.unmet(problem, device) if problem.k else "K is 0"


def _rebases(problem: AnyProblem, device: Device) -> bool:
    return problem.recipe.name == "mxfp4" and not 0 < device.capability < FIRST_WITH_FP8.value


def _rows(problem: AnyProblem) -> tuple[int, int]:
    """Where B's decoded rows start, which keeps their scales aligned, and how many there are."""
    return round_up(problem.m, 16), problem.n * (problem.groups if isinstance(problem, GroupedProblem) else 1)


def decoded_product(problem: AnyProblem, device: Device, data_address: int = 0, scale_address: int = 0) -> AnyProblem:
    """The rowwise product of the decoded rows."""
    m, n, k, gpu = problem.m, problem.n, problem.k, problem.out.gpu
    dtype, (b_first, _) = E4M3 if _rebases(problem, device) else BF16, _rows(problem)
    stack = (problem.groups,) if isinstance(problem, GroupedProblem) else ()
    a = Operand(Array(data_address, (m, k), (k, 1), dtype, gpu), Array(scale_address, (m,), (1,), FP32, gpu))
    b = Operand(
        Array(data_address + b_first * k * dtype.itemsize, (*stack, k, n), (k * n,) * len(stack) + (1, k), dtype, gpu),
        Array(scale_address + b_first * FP32.itemsize, (*stack, n), (n,) * len(stack) + (1,), FP32, gpu),
    )
    return replace(problem, recipe=RECIPES["rowwise"], a=a, b=b)


def passes_us(problem: AnyProblem, device: Device) -> float:
    """An estimate of what the launches around the product add to it."""
    rebase = _rebases(problem, device)
    bytes_per_value = 1 / problem.recipe.values_per_byte + (1 if rebase else 2)
    return _PASS_US * (1 + rebase) + sum(_rows(problem)) * problem.k * bytes_per_value / _PASS_BYTES_PER_US


def prepare(
    problem: AnyProblem, device: Device, workspace: Workspace, multiply: Callable[[AnyProblem, Device, Workspace], Plan]
) -> Plan:
    """`multiply` sets up the rowwise product of the decoded operands."""
    rebase, (b_first, b_rows) = _rebases(problem, device), _rows(problem)
    data = workspace.array("decoded", (b_first + b_rows, problem.k), E4M3 if rebase else BF16)
    scale = workspace.array("decoded scales", (b_first + b_rows,), FP32)
    marks = workspace.array("inexact rows", (b_first + b_rows,), np.int8, zeroed=True).pointer()
    rows = _TILE_VALUES.value // min(max(triton.next_power_of_2(problem.k), _SHORTEST_STEP), _LONGEST_STEP)
    a_blocks = most_tiles(problem, rows, ALL_COLUMNS.value)
    b_blocks = b_rows // problem.n * ceil_div(problem.n, rows)

    def bind(kernel: Any, blocks: int, **fixed: Any) -> Step:
        fixed |= {"b_first": b_first, "FORMAT": format_of(problem), **overlapping(device)}
        return kernel_step(device, kernel, blocks, problem, lambda moved: {"call": call_of(moved)}, **fixed)

    def through_decoded(step: Step) -> Step:
        return Step(
            step.launch, lambda moved: step.relocate(decoded_product(moved, device, data.address, scale.address))
        )

    decoded = Decoded(data.pointer(), scale.pointer(), marks)
    product = multiply(decoded_product(problem, device, data.address, scale.address), device, workspace)
    steps = [bind(decode_operands, a_blocks + b_blocks, decoded=decoded, a_blocks=a_blocks, ROWS=rows, num_warps=4)]
    steps += map(through_decoded, product.steps)
    if rebase:
        tile = tiled.choose_tile(problem)
        blocks = min(device.sm_count, most_tiles(problem, tile.m, tile.n))
        options = tiled.launch_options(tile, device)
        steps.append(bind(repair_tiles, blocks, marks=marks, sums=workspace.partial_sums(0, 0), TILE=tile, **options))
    return Plan(f"predecoded to {'e4m3' if rebase else 'bf16'}, {product.route}", tuple(steps))

"""The portable kernel: every recipe and every grouped form in plain Triton, on any GPU and in the interpreter."""

from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.gemm.arguments import Call, Side, call_of, format_of, most_tiles
from tilemark.kernels.gemm.decode import load_codes, load_decoded
from tilemark.kernels.gemm.epilogue import apply_factors, load_factors, store_tile
from tilemark.kernels.gemm.partial_sums import PartialSums, join_splits
from tilemark.kernels.gemm.plan import Plan, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem, typical_sizes
from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.gemm.scales import FIRST_WITH_FP8, scale_address
from tilemark.kernels.gemm.tiles import TileMap, block_lanes, find_tile, map_tiles
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import follow_previous_kernel, overlapping

# One block of the 128-block recipes, and how far FP8 sums may run in the tensor core before they move to fp32.
BLOCK_K = tl.constexpr(128)


@dataclass(frozen=True)
class Tile:
    """A block's share of the output. A `transposed` tile puts B on the tensor core's tall side, which suits small M."""

    m: int
    n: int
    transposed: bool


@triton.jit
def _multiply(
    left: Side,
    right: Side,
    left_rows: tl.tensor,
    right_rows: tl.tensor,
    k_units: tl.tensor,
    first_block: tl.tensor,
    last_block: tl.tensor,
    LEFT: tl.constexpr,
    RIGHT: tl.constexpr,
    FORMAT: tl.constexpr,
) -> Any:
    total = tl.zeros((left_rows.shape[0], right_rows.shape[0]), tl.float32)
    for block in range(first_block, last_block):
        if LEFT.swizzled:
            x = load_decoded(left, left_rows, block * BLOCK_K, k_units, FORMAT, BLOCK_K)
            y = load_decoded(right, right_rows, block * BLOCK_K, k_units, FORMAT, BLOCK_K)
            total = tl.dot(x, y.T, total)
        else:
            x = load_codes(left, left_rows, block * BLOCK_K, k_units, FORMAT, BLOCK_K)
            y = load_codes(right, right_rows, block * BLOCK_K, k_units, FORMAT, BLOCK_K)
            if LEFT.k != 0:
                x_scale = tl.load(scale_address(left, left_rows, block, LEFT))
                y_scale = tl.load(scale_address(right, right_rows, block, RIGHT))
                total += tl.dot(x, y.T) * (x_scale[:, None] * y_scale[None, :])
            elif FORMAT.fast_accum:
                total = tl.dot(x, y.T, total)
            else:
                total = tl.dot(x, y.T, total, max_num_imprecise_acc=BLOCK_K)
    return total


@triton.jit
def accumulate(
    call: Call,
    row: tl.tensor,
    column: tl.tensor,
    first_block: tl.tensor,
    last_block: tl.tensor,
    FORMAT: tl.constexpr,
    TILE: tl.constexpr,
) -> Any:
    """The main loop: a tile's fp32 sum over some blocks of K, with the scales that vary along K applied."""
    rows, columns = row + tl.arange(0, TILE.m), column + tl.arange(0, TILE.n)
    k_units = call.k_units
    if TILE.transposed:
        total = _multiply(call.b, call.a, columns, rows, k_units, first_block, last_block, FORMAT.b, FORMAT.a, FORMAT).T
    else:
        total = _multiply(call.a, call.b, rows, columns, k_units, first_block, last_block, FORMAT.a, FORMAT.b, FORMAT)
    return total


@triton.jit
def compute_tile(
    index: tl.tensor,
    split: tl.tensor,
    splits: tl.tensor,
    call: Call,
    tile_map: TileMap,
    sums: PartialSums,
    FORMAT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Do one of a tile's `splits` parts of K, and store the tile if that completes it."""
    product, row, column = find_tile(index, call, tile_map, FORMAT, TILE.m, TILE.n)
    rows, columns = tl.arange(0, TILE.m)[:, None], tl.arange(0, TILE.n)[None, :]
    factors = load_factors(product, row + rows, column + columns, FORMAT)
    blocks = tl.cdiv(product.k_units, BLOCK_K // 16)
    total = accumulate(product, row, column, split * blocks // splits, (split + 1) * blocks // splits, FORMAT, TILE)
    total, complete = join_splits(total, rows * TILE.n + columns, sums, index, split, splits)
    if complete:
        store_tile(apply_factors(total, factors, FORMAT), product, row + rows, column + columns)


@triton.jit(do_not_specialize=["call", "splits"])
def tiled_gemm(call: Call, sums: PartialSums, splits: tl.tensor, FORMAT: tl.constexpr, TILE: tl.constexpr) -> None:
    follow_previous_kernel()
    index, tile_map = tl.program_id(0) // splits, map_tiles(call, block_lanes(FORMAT), FORMAT, TILE.m, TILE.n)
    if index < tile_map.total:
        compute_tile(index, tl.program_id(0) % splits, splits, call, tile_map, sums, FORMAT, TILE)


def unmet(problem: AnyProblem, device: Device) -> str | None:
    if 0 < device.capability < 80:
        return f"needs sm_80 or later, and this GPU is sm_{device.capability}"
    if 0 < device.capability < FIRST_WITH_FP8.value and not problem.recipe.packed:
        return f"float8_e4m3fn operands need sm_89 or later, and this GPU is sm_{device.capability}"
    return None


def choose_tile(problem: AnyProblem) -> Tile:
    m = typical_sizes(problem)[0]
    if m <= 64:
        return Tile(16 if m <= 16 else 64, 64, transposed=True)
    return Tile(128, 128, transposed=False)


def launch_options(tile: Tile, device: Device) -> dict[str, Any]:
    # Of the GPUs from sm_80 on, the others have 99 KiB of shared memory, too little for three stages of bf16.
    stages = 4 if tile.transposed else 3 if device.capability in (80, 90, 100, 103) else 2
    return {"num_warps": 4 if tile.transposed else 8, "num_stages": stages, **overlapping(device)}


def prepare(problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    tile = choose_tile(problem)
    tiles = most_tiles(problem, tile.m, tile.n)
    # Two blocks an SM hide each other's latency, and a part shorter than two blocks of K does not repay its sum.
    splits = max(1, min(2 * device.sm_count // tiles, ceil_div(typical_sizes(problem)[2], BLOCK_K.value) // 2, 16))
    shared_tiles = tiles if splits > 1 else 0
    step = kernel_step(
        device,
        tiled_gemm,
        tiles * splits,
        problem,
        lambda moved: {"call": call_of(moved)},
        sums=workspace.partial_sums(shared_tiles * splits * tile.m * tile.n, shared_tiles),
        splits=splits,
        FORMAT=format_of(problem),
        TILE=tile,
        **launch_options(tile, device),
    )
    return Plan("tiled", (step,))

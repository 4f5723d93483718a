"""Unpack the shorter operand of a microscaled product to 16 bits, for the kernel that unpacks the other in registers.

Both go through `unpack_words`, so they end up with the same order along K.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call, call_of, format_of, most_tiles
from tilemark.kernels.gemm.plan import Step, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.gemm.recipes import BF16, FP16, ceil_div
from tilemark.kernels.gemm.tiles import ALL_COLUMNS, find_tile, map_tiles, warp_lanes
from tilemark.kernels.gemm.unpack import indices, load_words, unpack_words
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import follow_previous_kernel, overlapping

# A block takes one step of this many rows with each of its warps.
ROWS = gl.constexpr(8)
WARPS = gl.constexpr(4)


@gluon.jit(do_not_specialize=["call"])
def unpack_rows(call: Call, target: gl.tensor, FORMAT: gl.constexpr) -> None:
    steps = gl.cdiv(call.k_units, 8)
    index, step = gl.program_id(0) // gl.cdiv(steps, WARPS), gl.program_id(0) % gl.cdiv(steps, WARPS) * WARPS
    if FORMAT.split != "":
        follow_previous_kernel()
    tile_map = map_tiles(call, warp_lanes(FORMAT), FORMAT, ROWS, ALL_COLUMNS)
    if FORMAT.split != "" and index >= tile_map.total:
        return
    product, row, _ = find_tile(index, call, tile_map, FORMAT, ROWS, ALL_COLUMNS)
    if FORMAT.split == "":
        follow_previous_kernel(row | step)
    run: gl.constexpr = 8 // FORMAT.values_per_byte
    end = product.k_units // FORMAT.values_per_byte
    words, scales = load_words(product.a, row, step, end, ROWS, 4 * run, run, FORMAT.a)
    layout: gl.constexpr = gl.BlockedLayout([1, 1, 8], [1, 2, 16], [WARPS, 1, 1], [2, 1, 0])
    values = gl.convert_layout(unpack_words(words, scales, call.a.data.dtype.element_ty, FORMAT.a), layout)
    warps, rows, k = indices(ROWS, 128, layout)
    places = ((product.a.origin + row + rows).to(gl.int64) * steps + step + warps) * 128 + k
    gl.store(target + places, values, (row + rows < product.a.rows) & (step + warps < steps))


def unpack_right(problem: AnyProblem, device: Device, workspace: Workspace, is_a: bool) -> tuple[tuple[Step], Array]:
    """The launch that unpacks A, or a dense B, and the array that it fills. K is padded with zeros to whole steps."""

    def addresses(moved: AnyProblem) -> dict[str, Any]:
        call = call_of(moved)
        return {"call": call if is_a else call._replace(a=call.b, b=call.a)}

    steps = ceil_div(problem.k, 128)
    bands = most_tiles(problem, ROWS.value, ALL_COLUMNS.value) if is_a else problem.n // ROWS.value
    dtype = BF16 if problem.recipe.a.type.e8m0 else FP16
    target = workspace.array("decoded", (problem.m if is_a else problem.n, 128 * steps), dtype)
    step = kernel_step(
        device,
        unpack_rows,
        bands * ceil_div(steps, WARPS.value),
        problem,
        addresses,
        target=target.pointer(),
        FORMAT=format_of(problem),
        num_warps=WARPS.value,
        **overlapping(device),
    )
    return (step,), target

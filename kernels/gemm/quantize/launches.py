"""Which kernels quantise an operand, and over which tiles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import triton

from tilemark.kernels.gemm.problem import Operand
from tilemark.kernels.gemm.quantize import passes
from tilemark.kernels.gemm.quantized import largest_value, padded_rows
from tilemark.kernels.gemm.recipes import E2M1_PAIR, E4M3, Scaling, ScalingType, ceil_div, round_up
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import overlapping


class Tile(NamedTuple):
    rows: int
    k: int
    warps: int
    registers: int | None = None


_TILES = {
    ScalingType.TensorWise: Tile(8, 512, 4),
    ScalingType.BlockWise1x16: Tile(16, 256, 2, registers=96),
    ScalingType.BlockWise1x32: Tile(32, 256, 4),
    ScalingType.BlockWise1x128: Tile(32, 128, 4),
    ScalingType.BlockWise128x128: Tile(128, 128, 8),
}
_MAXIMUM_TILE = Tile(16, 512, 4)
_MAXIMUM_PROGRAMS_PER_SM = 4
_LONGEST_ROW_IN_REGISTERS = 16384


@dataclass(frozen=True)
class Request:
    """A checked call: `source` is (..., rows, K), and `result` is laid out as `allocate` makes it."""

    source: Array
    result: Operand
    scaling: Scaling
    rounding: str
    offs: Array | None

    @property
    def stack(self) -> int:
        return self.source.shape[0] if len(self.source.shape) == 3 else 1

    @property
    def tensor_scales(self) -> Array | None:
        """The scales that depend on a whole matrix, and so need a pass of their own."""
        return self.result.scale if self.scaling.type is ScalingType.TensorWise else self.result.global_scale


def _tile(scaling: Scaling, k: int, device: Device) -> Tile:
    if scaling.type is ScalingType.RowWise:
        held = min(max(triton.next_power_of_2(k), 256), _LONGEST_ROW_IN_REGISTERS)
        tile = Tile(max(1, 4096 // held), held, max(4, held // 1024))
    else:
        tile = _TILES[scaling.type]
    # The interpreter pays for each program and little for each element.
    return tile if device.capability else tile._replace(rows=min(128, 2**17 // tile.k))


def bind_passes(request: Request, state: Array | None, device: Device) -> tuple[Launch, ...]:
    """`state` is two zeroed int32 for each of the request's `tensor_scales`."""
    source, result, scaling, offs = request.source, request.result, request.scaling, request.offs
    rows, k = source.shape[-2:]
    limit = largest_value(result.data.dtype)
    matrices = passes.Matrices(
        source.pointer(),
        result.data.pointer(np.int32 if result.data.dtype == E2M1_PAIR else np.uint8),
        result.scale.pointer(np.uint8 if scaling.swizzled else None),
        k,
        source.strides[-2],
        source.strides[0] if len(source.shape) == 3 else 0,
    )
    groups = (offs.pointer(), offs.size) if offs else (None, 0)

    def bind(kernel: Any, grid: tuple[int, int], tile: Tile, *arguments: Any) -> Launch:
        options: dict[str, Any] = {"num_warps": tile.warps, "maxnreg": tile.registers, **overlapping(device)}
        return device.bind(kernel, grid, matrices, rows, *arguments, tile.rows, tile.k, **options)

    def count(tile: Tile, rows: int) -> int:
        return ceil_div(rows, tile.rows) * ceil_div(k, tile.k)

    launches = []
    if (target := request.tensor_scales) and state:
        programs = ceil_div(_MAXIMUM_PROGRAMS_PER_SM * device.sm_count, 1 if offs else target.size)
        grid = (max(1, min(programs, count(_MAXIMUM_TILE, rows))), target.size)
        whole = limit * largest_value(E4M3) if scaling.swizzled else limit
        launches.append(
            bind(passes.tensor_scale, grid, _MAXIMUM_TILE, *groups, state.pointer(), target.pointer(), whole)
        )
    tile = _tile(scaling, k, device)
    if scaling.swizzled:
        grid = (count(tile, padded_rows(rows, offs.size) if offs else round_up(rows, 128)), request.stack)
        overall = result.global_scale and result.global_scale.pointer()
        round_exponent_up = request.rounding == "rceil" and scaling.block_k == 32
        slots = max(triton.next_power_of_2(groups[1]), 32)
        arguments = (*groups, overall, limit, scaling.block_k, round_exponent_up, slots)
        launches.append(bind(passes.quantize_swizzled, grid, tile, *arguments))
    elif scaling.type is ScalingType.RowWise:
        launches.append(bind(passes.quantize_rows, (ceil_div(rows, tile.rows), request.stack), tile, limit))
    else:
        grid = (count(tile, rows), request.stack)
        launches.append(bind(passes.quantize_f32_blocks, grid, tile, limit, scaling.block_rows))
    return tuple(launches)

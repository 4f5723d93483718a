"""The fused kernel in plain Triton, for any GPU and the interpreter: a block exchanges each tile that it finishes."""

import triton
import triton.language as tl

from tilemark.kernels.fused.exchanges import Cargo
from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.partial_sums import PartialSums
from tilemark.kernels.gemm.tiled import compute_tile
from tilemark.kernels.gemm.tiles import block_lanes, find_tile, map_tiles
from tilemark.kernels.runtime.overlap import follow_previous_kernel

_REGISTERS = tl.constexpr(128)


@triton.jit(do_not_specialize=["call", "cargo"])
def tiled_gemm_allreduce(
    call: Call, sums: PartialSums, cargo: Cargo, DELIVER: tl.constexpr, FORMAT: tl.constexpr, TILE: tl.constexpr
) -> None:
    follow_previous_kernel()
    tile_map, blocks = map_tiles(call, block_lanes(FORMAT), FORMAT, TILE.m, TILE.n), tl.num_programs(0)
    for index in range(tl.program_id(0), tile_map.total, blocks):
        compute_tile(index, 0, 1, call, tile_map, sums, FORMAT, TILE)
        _, row, column = find_tile(index, call, tile_map, FORMAT, TILE.m, TILE.n)
        DELIVER(cargo, call, row, column, index // blocks, index + blocks >= tile_map.total, TILE, _REGISTERS)

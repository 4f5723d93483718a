"""What tilemark runs: teams, collectives and scaled GEMM. A library in its own right."""

from tilemark.kernels.allreduce.device_call import tile_call
from tilemark.kernels.allreduce.tiles import tile_allgather, tile_allreduce, tile_broadcast, tile_reduce
from tilemark.kernels.errors import (
    CudaError,
    InvalidArgumentError,
    NotInitializedError,
    PeerAccessError,
    TilemarkError,
    TimedOutError,
)
from tilemark.kernels.fused.calls import scaled_mm_allreduce
from tilemark.kernels.gemm import ScalingType, SwizzleType, scaled_grouped_mm, scaled_mm
from tilemark.kernels.gemm.quantize import prepare_quantize, quantize
from tilemark.kernels.layout import (
    Layout,
    Tensor,
    Tile,
    column_major,
    make_layout,
    make_shape,
    make_stride,
    row_major,
    tile_at,
    tile_counts,
    tiles,
)
from tilemark.kernels.runtime.peer_buffer import PeerBuffer
from tilemark.kernels.runtime.team import Team

__all__ = [
    "CudaError",
    "InvalidArgumentError",
    "Layout",
    "NotInitializedError",
    "PeerAccessError",
    "PeerBuffer",
    "ScalingType",
    "SwizzleType",
    "Team",
    "Tensor",
    "Tile",
    "TilemarkError",
    "TimedOutError",
    "column_major",
    "make_layout",
    "make_shape",
    "make_stride",
    "prepare_quantize",
    "quantize",
    "row_major",
    "scaled_grouped_mm",
    "scaled_mm",
    "scaled_mm_allreduce",
    "tile_allgather",
    "tile_allreduce",
    "tile_at",
    "tile_broadcast",
    "tile_call",
    "tile_counts",
    "tile_reduce",
    "tiles",
]

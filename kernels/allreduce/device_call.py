"""Tile collectives from inside your own Triton kernel."""

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import UNIT_BYTES, Call, View
from tilemark.kernels.allreduce.primitives.reduction import SUM
from tilemark.kernels.layout import Tile, extent
from tilemark.kernels.runtime.bridge import threads
from tilemark.kernels.runtime.workspace import BAD_CHANNEL, FAILED, INBOX_HALF, DeviceTeam


@triton.jit
def _view(tile: Tile, transposed: tl.tensor) -> View:
    stride = tile.tensor.layout.stride
    offset = tl.cast(tile.start[0], tl.int64) * stride[0]
    if len(stride) == 1:
        view = View(tile.tensor.data, offset, 0, stride[0])
    else:
        offset += tl.cast(tile.start[1], tl.int64) * stride[1]
        row_stride, column_stride = tl.where(transposed, stride[1], stride[0]), tl.where(transposed, 1, stride[1])
        view = View(tile.tensor.data, offset, row_stride, column_stride)
    return view


@triton.jit
def tile_call(
    team: DeviceTeam, source: Tile, target: Tile, channel: tl.tensor, op: tl.tensor = SUM, root: tl.tensor = 0
) -> Call:
    """Describe a collective on one tile, for an algorithm's `start` and `wait`. The whole block takes part.

    The blocks that meet, one on each rank, name the same `channel`, below `team.channels`. A channel serves one block
    of a rank at a time, and one collective from its `start` to the end of its `wait`.
    """
    ranks: tl.constexpr = len(team.workspace.ranks)
    tl.static_assert(ranks * threads() * UNIT_BYTES <= INBOX_HALF, "too many warps for this many ranks")
    stray = (channel < 0) | (channel >= team.channels)
    tl.store(team.status + BAD_CHANNEL, 1, stray)
    tl.store(team.status + FAILED, 1, stray)
    # What this block has written to the source must be visible to whichever of its threads reads it.
    tl.debug_barrier()
    first = tl.minimum(extent(source, 0), extent(target, 0)).to(tl.int32)
    if len(source.shape) == 1:
        transposed, rows, columns = False, 1, first
    else:
        second = tl.minimum(extent(source, 1), extent(target, 1)).to(tl.int32)
        transposed = (source.tensor.layout.stride[0] == 1) & (target.tensor.layout.stride[0] == 1)
        rows, columns = tl.where(transposed, second, first), tl.where(transposed, first, second)
    bits: tl.constexpr = source.tensor.data.local.dtype.element_ty.primitive_bitwidth
    return Call(
        team,
        tl.where(stray, 0, channel),
        _view(source, transposed),
        _view(target, transposed),
        tl.where(stray, 0, rows),
        columns,
        op,
        ranks,
        root,
        0,
        1,
        tl.arange(0, threads()),
        tl.arange(0, 8 * UNIT_BYTES // bits),
        (tl.arange(0, 1),),
        False,
    )

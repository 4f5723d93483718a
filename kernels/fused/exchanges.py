"""Device functions that allreduce an output tile in place, once a block has stored this rank's part of it.

They name no layout, so the Triton and the Gluon kernel share them. A block gives them its tiles in turn, the same on
every rank, and uses the channel of its own index.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tilemark.kernels.allreduce.algorithms import low_latency, two_shot_push
from tilemark.kernels.allreduce.primitives.barrier import barrier, next_epoch
from tilemark.kernels.allreduce.primitives.call import UNIT_BYTES, Call, Span, View, cut, sweep
from tilemark.kernels.allreduce.primitives.mailbox import current_half, switch_halves
from tilemark.kernels.allreduce.primitives.reduction import SUM
from tilemark.kernels.gemm import arguments
from tilemark.kernels.gemm.views import lines
from tilemark.kernels.runtime.bridge import capability, row_ranges, threads
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.workspace import DeviceTeam


class Cargo(NamedTuple):
    team: DeviceTeam
    out: Peers


@triton.constexpr_function
def _units(tile_units: int, pieces: int, ranks: int, threads: int, registers: int) -> int:
    """The largest piece that divides the tile, leaves one for each owner, and whose loads fit the registers."""
    share = min(tile_units & -tile_units, 1 << max(1, tile_units // pieces).bit_length() - 1)
    return max(threads, min(share, threads << max(1, registers // (10 * ranks)).bit_length() - 1))


@triton.jit
def _tile_call(
    cargo: Cargo,
    product: arguments.Call,
    row: tl.tensor,
    column: tl.tensor,
    PIECES: tl.constexpr,
    TILE: tl.constexpr,
    REGISTERS: tl.constexpr,
) -> Any:
    ranks: tl.constexpr = len(cargo.team.workspace.ranks)
    width: tl.constexpr = 8 * UNIT_BYTES // product.out.dtype.element_ty.primitive_bitwidth
    # The interpreter pays for each operation, not for each element.
    room: tl.constexpr = REGISTERS if capability() else 2**16
    units, lanes = row_ranges(_units(TILE.m * TILE.n // width, PIECES, ranks, threads(), room), width)
    first = lines(product.out, row, product.out_pitch) + column // width * width
    view = View(cargo.out, first, product.out_pitch * width, 1)
    rows, columns = tl.minimum(product.a.rows - row, TILE.m), tl.minimum(product.b.rows - column, TILE.n)
    # What any thread has stored of the tile, or of the channel's counters, must be visible to all.
    tl.debug_barrier()
    return Call(cargo.team, tl.program_id(0), view, view, rows, columns, SUM, ranks, 0, 0, 1, units, lanes, (), False)


@triton.jit
def _push_span(call: Call, span: Span, first_row: tl.tensor) -> None:
    low_latency.exchange(call, cut(call, span, 0), first_row + span.index)


@triton.jit
def push(
    cargo: Cargo,
    product: arguments.Call,
    row: tl.tensor,
    column: tl.tensor,
    turn: tl.tensor,
    last: tl.tensor,
    TILE: tl.constexpr,
    REGISTERS: tl.constexpr,
) -> None:
    """Post the tile to every rank, with no barrier. Each of a block's tiles has its own part of the mailbox."""
    call = _tile_call(cargo, product, row, column, 1, TILE, REGISTERS)
    spans: tl.constexpr = TILE.m * TILE.n // (call.units.shape[0] * call.lanes.shape[0])
    half = current_half(call)
    sweep(_push_span, call, turn * spans, 1)
    if last:
        switch_halves(call, half)


@triton.jit
def owners(
    cargo: Cargo,
    product: arguments.Call,
    row: tl.tensor,
    column: tl.tensor,
    turn: tl.tensor,
    last: tl.tensor,
    TILE: tl.constexpr,
    REGISTERS: tl.constexpr,
) -> None:
    """The ranks own the tile's pieces in rotation: each sums its own from every output, and writes them to all.

    No rank touches a peer's tile before that peer has stored it, and one barrier after the last covers all the writes.
    """
    call = _tile_call(cargo, product, row, column, len(cargo.team.workspace.ranks), TILE, REGISTERS)
    epoch = next_epoch(call)
    barrier(call, epoch)
    sweep(two_shot_push.reduce_share, call, epoch, len(cargo.team.workspace.ranks))
    if last:
        barrier(call, epoch + 1)

"""What a block of the persistent kernel works on in each turn. Every warp finds that for itself."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilemark.kernels.gemm.arguments import Call
from tilemark.kernels.gemm.hopper.schedule import Schedule, count_turns, deal, work_of_turn
from tilemark.kernels.gemm.tiles import TileMap, find_tile, is_outdated, map_tiles, warp_lanes
from tilemark.kernels.runtime.overlap import await_earlier_kernels


class Work(NamedTuple):
    """Steps `first` to `last` of the tile that starts at `row` and `column` of a dense product.

    They are the `whole` of K, or else a part that has to be joined with others.
    """

    product: Call
    row: Any
    column: Any
    first: Any
    last: Any
    whole: Any


class Agenda(NamedTuple):
    """A product's tiles, how they are dealt out, and the `turns` that this block takes."""

    tile_map: TileMap
    schedule: Schedule
    turns: Any


@gluon.jit
def _agenda(call: Call, schedule: Schedule, FORMAT: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    tile_map = map_tiles(call, warp_lanes(FORMAT), FORMAT, SHAPE.m, SHAPE.n)
    if FORMAT.split != "":
        schedule = deal(tile_map.total, gl.num_programs(0), schedule.steps, schedule.parts)
    return Agenda(tile_map, schedule, count_turns(schedule))


@gluon.jit
def find_work(call: Call, agenda: Agenda, turn: gl.tensor, FORMAT: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    index, first, last = work_of_turn(agenda.schedule, turn)
    product, row, column = find_tile(index, call, agenda.tile_map, FORMAT, SHAPE.m, SHAPE.n)
    whole = last - first == agenda.schedule.steps
    if FORMAT.split != "":
        last = gl.where(product.k_units > 0, last, first)
    return Work(product, row, column, first, last, whole)


@gluon.jit
def next_work(
    call: Call, agenda: Agenda, turn: gl.tensor, work: Work, FORMAT: gl.constexpr, SHAPE: gl.constexpr
) -> Any:
    """What follows this turn's work, if anything does."""
    if turn + 1 < agenda.turns:
        work = find_work(call, agenda, turn + 1, FORMAT, SHAPE)
    return work


@gluon.jit
def take_up(work: Work, call: Call, FORMAT: gl.constexpr) -> Any:
    """Work that a loop has carried over from its last turn, as the compiler needs it."""
    # Triton 3.6 stops carrying a value whose only use is to bound an inner loop.
    first, last = gl.inline_asm_elementwise("", "=r,=r,0,1", [work.first, work.last], (gl.int32, gl.int32), False, 1)
    # Without this it puts off the divisions behind these until the tile is stored, when they hold it up.
    row, column = gl.inline_asm_elementwise("", "=r,=r,0,1", [work.row, work.column], (gl.int32, gl.int32), False, 1)
    product = call if FORMAT.split == "" else work.product
    return Work(product, row, gl.multiple_of(column, 8), first, last, work.whole)


@gluon.jit
def draft_agenda(call: Call, schedule: Schedule, FORMAT: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    """The block's agenda, found while the previous kernel runs. That kernel may still change a grouped product's."""
    if FORMAT.group_runs > 1:
        # Such a search reads `offs` more than once, so a change could slip between its readings.
        await_earlier_kernels()
    return _agenda(call, schedule, FORMAT, SHAPE)


@gluon.jit
def begin(call: Call, schedule: Schedule, agenda: Agenda, FORMAT: gl.constexpr, SHAPE: gl.constexpr) -> Any:
    """The agenda that holds, given its draft, and the block's first work.

    A dense product has yet to wait for the previous kernel. A grouped one waits here, and searches again if that kernel
    has changed `offs` meanwhile. Warps may differ in that, so the search must hold no barrier.
    """
    turn = gl.to_tensor(0)
    work = find_work(call, agenda, turn, FORMAT, SHAPE)
    if FORMAT.split != "" and FORMAT.group_runs == 1:
        # A block that has no work gets a tile all the same, whose place may be anything.
        await_earlier_kernels(gl.where(agenda.turns > 0, work.row | work.column | work.first | work.last, 0))
        if FORMAT.split != "none" and is_outdated(agenda.tile_map, call, FORMAT):
            agenda = _agenda(call, schedule, FORMAT, SHAPE)
            work = find_work(call, agenda, turn, FORMAT, SHAPE)
    return agenda, work

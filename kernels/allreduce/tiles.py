"""Tile collectives from the host. Each starts on the team's stream and returns at once; `wait()` orders the result."""

from dataclasses import replace
from typing import Any

from tilemark.kernels.allreduce import shapes
from tilemark.kernels.allreduce.algorithms import all_gather, broadcast, reduce
from tilemark.kernels.allreduce.launching import MOST_ELEMENTS, Geometry, Operand
from tilemark.kernels.allreduce.request import Prepared, check_reduction, in_sequence, window
from tilemark.kernels.allreduce.variants import SYMMETRIC, TILE_VARIANTS, Variant, algorithm, shared_out, whole
from tilemark.kernels.errors import InvalidArgumentError, PeerAccessError
from tilemark.kernels.layout import Layout, Tensor, Tile, extent, footprint, offset
from tilemark.kernels.runtime.arrays import Array, callers_stream
from tilemark.kernels.runtime.streams import Pending, stream_handle
from tilemark.kernels.runtime.team import Team

_REDUCE = Variant("reduce to one rank", algorithm(reduce, shared_out, **SYMMETRIC), shapes.two_shot)
_BROADCAST = Variant("copy from one rank", algorithm(broadcast, shared_out, **SYMMETRIC), shapes.two_shot)
_ALL_GATHER = Variant("stack every rank's tile", algorithm(all_gather, whole, symmetric_target=True), shapes.one_shot)
COLLECTIVES: dict[str, dict[str, Variant]] = {
    "allreduce": TILE_VARIANTS,
    **{
        collective: {name: variant, f"nvls_{name}": replace(variant, multicast=True)}
        for collective, name, variant in [
            ("reduce", "two_shot_push", _REDUCE),
            ("allgather", "one_shot_push", _ALL_GATHER),
            ("broadcast", "two_shot_push", _BROADCAST),
        ]
    },
}


def _storage(team: Team, tile: Tile, name: str) -> Array:
    """Check that a tile lies inside its memory, and return that memory."""
    layout = tile.tensor.layout
    parts = (layout.shape, layout.stride, tile.start, tile.shape, tile.boundary)
    if {len(part) for part in parts} not in ({1}, {2}):
        raise InvalidArgumentError(f"{name}: expected one or two dimensions throughout, got {parts}")
    if any(int(number) < 0 for part in parts for number in part):
        raise InvalidArgumentError(f"{name}: expected no negative extent, stride or coordinate, got {parts}")
    axes = sorted(
        (int(stride), int(size)) for stride, size in zip(layout.stride, layout.shape, strict=True) if size > 1
    )
    if (axes and axes[0][0] == 0) or (len(axes) == 2 and axes[1][0] <= axes[0][0] * (axes[0][1] - 1)):
        raise InvalidArgumentError(f"{name}: expected rows or columns that lie apart, got {layout}")
    array = team.describe(tile.tensor.data, name)
    room = footprint(Layout(array.shape, array.strides)) if array.shape else 1
    if footprint(layout) > room:
        raise InvalidArgumentError(f"{name}: its layout spans {footprint(layout)} elements, and its array {room}")
    return window(array, offset(layout, tile.start), 1)


def overlap(source: Layout, target: Layout, gap: int) -> bool:
    """Whether two tiles, `gap` elements apart, share some elements without being the same.

    Tiles with different strides count as overlapping unless one ends before the other begins.
    """
    if gap >= footprint(source) or -gap >= footprint(target):
        return False
    if source.stride != target.stride:
        return True
    axes = [(stride, size) for stride, size in zip(source.stride, source.shape, strict=True) if size > 1]
    (short, columns), (long, rows), *_ = sorted(axes) + [(footprint(source), 1)] * 2
    steps = (gap - row * long for row in (gap // long, gap // long + 1) if abs(row) < rows)
    return gap != 0 and any(step % short == 0 and abs(step) < short * columns for step in steps)


def _as_matrix(extents: list[int], strides: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """Make the contiguous axis the last, and join rows that follow each other, so that accesses are wide."""
    if len(extents) == 1:
        return [1, *extents], [[0, *stride] for stride in strides]
    if strides[0][0] < strides[0][1]:
        extents, strides = extents[::-1], [stride[::-1] for stride in strides]
    if all(row == extents[1] * column for row, column in strides):
        return [1, extents[0] * extents[1]], [[0, column] for _, column in strides]
    return extents, strides


def prepare(
    team: Team, collective: str, variant: str, source: Tile, target: Tile, op: str = "sum", root: int = 0
) -> Prepared:
    """Set a tile collective up. Ranks give the same tiles, at the same places in symmetric memory."""
    if (chosen := COLLECTIVES[collective].get(variant)) is None:
        raise InvalidArgumentError(f"variant: expected one of {', '.join(COLLECTIVES[collective])}, got {variant!r}")
    if reason := chosen.unmet(team):
        raise PeerAccessError(f"{variant} {reason}")
    if not 0 <= root < team.size:
        raise InvalidArgumentError(f"root: expected 0 to {team.size - 1}, got {root}")
    arrays = (_storage(team, source, "source"), _storage(team, target, "target"))
    check_reduction(arrays[0].dtype, op, "source")
    stacked = team.size if collective == "allgather" else 1
    expected = (stacked * int(source.shape[0]), *map(int, source.shape[1:]))
    if (tuple(map(int, target.shape)), arrays[1].dtype) != (expected, arrays[0].dtype):
        raise InvalidArgumentError(
            f"target: expected {arrays[0].dtype} of shape {expected}, got {arrays[1].dtype} of shape {target.shape}"
        )
    axes = range(len(source.shape))
    largest = [int(min(extent(source, axis), extent(target, axis))) for axis in axes]
    if collective == "allgather":
        target = all_gather.section(source, target, team.rank)
        arrays = (arrays[0], _storage(team, target, "target"))
    extents = [int(min(extent(source, axis), extent(target, axis))) for axis in axes]
    strides = [[int(stride) for stride in tile.tensor.layout.stride] for tile in (source, target)]
    read, written = (Layout(tuple(extents), tuple(stride)) for stride in strides)
    if min(largest) == 0:
        return Prepared(in_sequence([]))
    if min(extents) == 0:
        # This rank's section lies past the boundary. It has nothing to write, but its peers wait for it.
        arrays = (arrays[0], window(team.describe(target.tensor.data, "target"), 0, 1))
    elif overlap(read, written, (arrays[1].address - arrays[0].address) // arrays[0].dtype.itemsize):
        raise InvalidArgumentError("target: expected the source itself or elements apart from it, got an overlap")
    (rows, columns), _ = _as_matrix(largest, strides)
    if rows * columns > MOST_ELEMENTS:
        raise InvalidArgumentError(f"source: expected at most {MOST_ELEMENTS} elements, got {rows * columns}")
    itemsize = arrays[0].dtype.itemsize
    shape = chosen.shape(team.size, team.sm_count, rows * columns * itemsize)
    geometry = Geometry(team, chosen.algorithm, shape, itemsize)
    spans = geometry.spans(rows, columns)
    (rows, columns), strides = _as_matrix(extents, strides)
    needs = (chosen.algorithm.symmetric_source, chosen.algorithm.symmetric_target)
    reading, writing = (
        Operand(chosen.operand(team, array, symmetric), *stride)
        for array, symmetric, stride in zip(arrays, needs, strides, strict=True)
    )
    launch = geometry.bind(
        reading, writing, (rows, columns), op, root=root, spans=spans, multicast_workspace=chosen.multicast_workspace
    )
    return Prepared(launch, str(shape))


def _described(team: Team, tile: Tile, name: str, stream: int | None) -> Tile:
    """The tile in plain numbers, which can be a dictionary's key and keep no array alive."""
    if not isinstance(tile, Tile):
        raise InvalidArgumentError(f"{name}: expected a Tile, got {type(tile).__name__}")
    shape, stride, *place = (tuple(map(int, part)) for part in (*tile.tensor.layout, *tile[1:]))
    return Tile(Tensor(team.describe(tile.tensor.data, name, stream), Layout(shape, stride)), *place)


def start(
    team: Team, collective: str, variant: str, source: Tile, target: Tile, op: str, root: int, stream: Any
) -> Pending:
    team.check()
    data = source.tensor.data if isinstance(source, Tile) else None
    handle = callers_stream(data) if stream is None else stream_handle(stream)
    source, target = _described(team, source, "source", handle), _described(team, target, "target", handle)
    prepared = team.calls.remembered(prepare, team, collective, variant, source, target, op, root)
    prepared.launch(team.order.fork(handle))
    team.check()
    return team.order.mark(handle)


def tile_allreduce(
    team: Team, source: Tile, target: Tile, op: str = "sum", *, variant: str = "two_shot_push", stream: Any = None
) -> Pending:
    """Reduce a tile over all ranks into every rank's target."""
    return start(team, "allreduce", variant, source, target, op, 0, stream)


def tile_reduce(
    team: Team,
    source: Tile,
    target: Tile,
    op: str = "sum",
    *,
    root: int = 0,
    variant: str = "two_shot_push",
    stream: Any = None,
) -> Pending:
    """Reduce a tile over all ranks into the root's target."""
    return start(team, "reduce", variant, source, target, op, root, stream)


def tile_allgather(
    team: Team, source: Tile, target: Tile, *, variant: str = "one_shot_push", stream: Any = None
) -> Pending:
    """Stack every rank's tile along axis 0 of every rank's target, in rank order."""
    return start(team, "allgather", variant, source, target, "sum", 0, stream)


def tile_broadcast(
    team: Team, source: Tile, target: Tile, *, root: int = 0, variant: str = "two_shot_push", stream: Any = None
) -> Pending:
    """Copy the root's tile into every rank's target."""
    return start(team, "broadcast", variant, source, target, "sum", root, stream)

"""The tile benchmark: one tile of a larger matrix, by shape, layout and algorithm."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product

from tilemark.kernels.allreduce import tiles
from tilemark.kernels.allreduce.launching import MOST_ELEMENTS
from tilemark.kernels.allreduce.request import DTYPES
from tilemark.kernels.layout import Tensor, Tile, column_major, row_major
from tilemark.kernels.runtime.arrays import describe
from tilemark.kernels.runtime.team import Team
from tilemark.suite.benchmarks.collective_check import CollectiveCheck
from tilemark.suite.benchmarks.pattern import Region, Sources
from tilemark.suite.benchmarks.reduction_axes import op_names, type_names
from tilemark.suite.errors import UsageError, known
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Fields, Problem, Skip

LAYOUTS = ("row_major", "column_major", "padded")
_SHAPE = re.compile(r"([1-9]\d{0,9})x([1-9]\d{0,9})", re.ASCII | re.IGNORECASE)
# The matrix has a margin on every side of the tile, so the tile is strided and any stray write lands on a guard.
_MARGIN_LINES, _MARGIN_ELEMENTS = 1, 64
# Odd, so that rows of the padded layout are not aligned.
_PADDING = 1
_ROOT = 0


@dataclass(frozen=True)
class Axes:
    """No `shapes` means a grid of them, and no `variants` all that the collective has."""

    shapes: tuple[str, ...] = ()
    layouts: tuple[str, ...] = LAYOUTS
    collectives: tuple[str, ...] = ("allreduce",)
    dtypes: tuple[str, ...] = ("bf16",)
    ops: tuple[str, ...] = ("sum",)
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.extents(on_gpu=True)
        type_names(self.dtypes)
        op_names(self.ops)
        for layout in self.layouts:
            known(layout, LAYOUTS, "layout")
        offered = [
            name
            for chosen in self.collectives
            for name in tiles.COLLECTIVES[known(chosen, tiles.COLLECTIVES, "collective")]
        ]
        for variant in self.variants:
            known(variant, dict.fromkeys(offered), "variant")

    def extents(self, on_gpu: bool) -> list[tuple[int, int]]:
        if not self.shapes:
            sides = (16, 64, 256, 1024, 4096) if on_gpu else (8, 64)
            return list(product(sides, sides))
        extents = []
        for shape in self.shapes:
            if (match := _SHAPE.fullmatch(shape.strip())) is None:
                raise UsageError(f"shapes: expected ROWSxCOLUMNS, such as 128x256, got {shape!r}")
            extents.append((int(match[1]), int(match[2])))
            if extents[-1][0] * extents[-1][1] > MOST_ELEMENTS:
                raise UsageError(f"shapes: a tile holds at most {MOST_ELEMENTS} elements, got {shape!r}")
        return list(dict.fromkeys(extents))


def _region(layout: str, rows: int, columns: int) -> Region:
    transposed = layout == "column_major"
    lines, along = (columns, rows) if transposed else (rows, columns)
    pitch = along + 2 * _MARGIN_ELEMENTS + _PADDING * (layout == "padded")
    start = (_MARGIN_ELEMENTS, _MARGIN_LINES) if transposed else (_MARGIN_LINES, _MARGIN_ELEMENTS)
    return Region((lines + 2 * _MARGIN_LINES) * pitch, pitch, *start, rows, columns, int(transposed))


def _tile(data: object, region: Region) -> Tile:
    shape = (region.rows + 2 * region.first_row, region.columns + 2 * region.first_column)
    layout = column_major(shape) if region.transposed else row_major(shape, region.pitch - shape[1])
    return Tile(Tensor(data, layout), (region.first_row, region.first_column), (region.rows, region.columns), shape)


def _regions(team: Team, case: Fields) -> tuple[Region, Region]:
    stacked = team.size if case["collective"] == "allgather" else 1
    return (
        _region(case["layout"], case["rows"], case["columns"]),
        _region(case["layout"], stacked * case["rows"], case["columns"]),
    )


@contextmanager
def _open(team: Team, case: Fields, eager: bool) -> Iterator[Contest]:
    collective, op, dtype = case["collective"], case.get("op", "sum"), DTYPES[case["dtype"]]
    source, target = _regions(team, case)
    sources = {
        "allreduce": Sources(0, team.size),
        "reduce": Sources(0, team.size if team.rank == _ROOT else 0),
        "allgather": Sources(0, 1, case["rows"]),
        "broadcast": Sources(_ROOT, 1),
    }[collective]
    with team.allocate(source.total, dtype) as inputs, team.allocate(target.total, dtype) as outputs:
        check = CollectiveCheck(team, describe(inputs.array), source, describe(outputs.array), target, sources, op)

        def enter(variant: str) -> Entry | Skip:
            if reason := tiles.COLLECTIVES[collective][variant].unmet(team):
                return Skip(reason)
            arguments = (team, collective, variant, _tile(inputs, source), _tile(outputs, target), op, _ROOT)
            prepared = tiles.prepare(*arguments)

            def launch(_: int) -> None:
                # Eager timing holds the public call's host cost, and its detour through the team's stream.
                if eager:
                    tiles.start(*arguments, None).wait()
                else:
                    prepared.launch(None)

            return Entry(launch, check, fields={"route": prepared.route})

        yield Contest(enter, lambda median_us: {"algbw_gbps": case["size_bytes"] / median_us / 1e3})


def problems(axes: Axes, job: Job) -> list[Problem]:
    found = []
    for collective, layout, dtype in product(
        dict.fromkeys(axes.collectives), dict.fromkeys(axes.layouts), type_names(axes.dtypes)
    ):
        variants = tuple(name for name in tiles.COLLECTIVES[collective] if name in axes.variants or not axes.variants)
        ops = [{"op": op} for op in op_names(axes.ops)] if collective.endswith("reduce") else [{}]
        itemsize = DTYPES[dtype].itemsize
        for op, (rows, columns) in product(ops, axes.extents(bool(job.device.capability)) if variants else ()):
            case = {"benchmark": "tile", "collective": collective, "layout": layout, "dtype": dtype, **op}
            sized = case | {"rows": rows, "columns": columns, "size_bytes": rows * columns * itemsize}
            needed = sum(region.total for region in _regions(job.team, sized)) * itemsize
            found.append(
                Problem(sized, variants, frozenset(), needed, partial(_open, job.team, sized, job.settings.eager))
            )
    return found

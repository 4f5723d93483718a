"""Peer to peer: a source by target matrix for each operation, and bandwidth against size."""

from dataclasses import replace

from matplotlib.figure import Figure

from tilemark.suite.records.cases import Case, group_by, pool
from tilemark.suite.records.labels import number_label, printable, size_label
from tilemark.suite.report.plots.allreduce import size_of, sized
from tilemark.suite.report.plots.canvas import Grid, Heading, frame, size_axis
from tilemark.suite.report.plots.curves import curves_of, draw_curve, frame_curves
from tilemark.suite.report.plots.heat import COLOUR_BAR_ROOM, MOST_LABELLED, colour_scale, draw_cells, draw_colour_bar
from tilemark.suite.report.plots.styles import in_legend_order
from tilemark.suite.report.study import Group

_MOST_OPERATIONS = 6
_MOST_RANKS = 512


def paired(group: Group) -> list[Case]:
    return [case for case in group.timed if case.number("source") < _MOST_RANKS > case.number("target")]


def matrices(group: Group) -> Figure:
    """Each operation at its largest size. One with no bandwidth, such as a signal, shows its latency."""
    cases = paired(group)
    operations = list(group_by(in_legend_order(cases), lambda case: case.variant).items())[:_MOST_OPERATIONS]
    present = sorted({case.fields[end] for case in cases for end in ("source", "target")})
    ranks = {rank: str(rank) for rank in present}
    side = min(max(2.3, 0.48 * len(ranks)), 7.7)
    grid = Grid(len(operations), 2, side, side * 0.8, left=0.45, gap=COLOUR_BAR_ROOM + 0.65, right=COLOUR_BAR_ROOM)
    note = "Darker is faster. A pair that was not measured, or failed, is blank."
    figure, panels = frame(Heading("Peer to peer", group.describe(), group.caveat, note), grid)
    for panel, (variant, members) in zip(panels, operations, strict=True):
        largest = max(case.fields.get("size_bytes") or 0 for case in members)
        members = [case for case in members if (case.fields.get("size_bytes") or 0) == largest]
        is_rate = any(case.number("gbps") > 0 for case in members)
        cells = {
            (case.fields["source"], case.fields["target"]): case.number("gbps" if is_rate else "median_us")
            for case in members
        }
        scale = colour_scale(list(cells.values()), lower_is_better=not is_rate)
        draw_cells(panel, cells, ranks, ranks, scale, number_label if len(ranks) <= MOST_LABELLED else None)
        title = printable(variant, 20) + (f", {size_label(largest)}" if is_rate else ", one way")
        panel.set(title=title, xlabel="Target rank", ylabel="Source rank")
        draw_colour_bar(figure, panel, scale, "GB/s" if is_rate else "µs")
    return figure


def _rated(group: Group) -> list[Case]:
    return [case for case in sized(group) if case.number("gbps") > 0]


def has_sweep(group: Group) -> bool:
    return len({size_of(case) for case in _rated(group)}) > 2


def bandwidth(group: Group) -> Figure:
    pairs = group_by(_rated(group), lambda case: (case.run, case.variant, size_of(case)))
    cases = [pool(found) for found in pairs.values()]
    curves = [replace(curve, bold=True) for curve in curves_of(cases, size_of)]
    note = "Lines follow the median pair of ranks; bands span all pairs."
    heading = Heading("Peer-to-peer bandwidth", group.describe(), group.caveat, note)
    figure, panels = frame_curves(heading, curves, ("Message size", "GB/s, higher is better"))
    for panel, members in panels:
        size_axis(panel, [size_of(case) for case in cases], 10 if len(panels) == 1 else 4)
        for curve in members:
            draw_curve(panel, curve, size_of, lambda case: case.number("gbps"), rate=True)
        panel.set_ylim(0, 1.1 * max(case.number("gbps") for case in cases))
        panel.grid(True, axis="y")
    return figure

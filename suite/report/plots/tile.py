"""Tile collectives: a heat map over the tile's rows and columns, for each layout and algorithm."""

from matplotlib.figure import Figure

from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import number_label, printable
from tilemark.suite.report.plots.canvas import Grid, Heading, frame
from tilemark.suite.report.plots.heat import COLOUR_BAR_ROOM, colour_scale, draw_cells, draw_colour_bar
from tilemark.suite.report.plots.styles import in_legend_order
from tilemark.suite.report.study import Group

_MOST_LAYOUTS = 4
_MOST_VARIANTS = 8
_MOST_VALUES_A_SIDE = 8


def shaped(group: Group) -> list[Case]:
    return [case for case in group.timed if len(case.only("rows", "columns")) == 2]


def heat_map(group: Group) -> Figure:
    cases = in_legend_order(shaped(group))
    maps = group_by(cases, lambda case: (case.fields.get("layout", ""), case.variant))
    layouts = list(dict.fromkeys(layout for layout, _ in maps))[:_MOST_LAYOUTS]
    variants = list(dict.fromkeys(variant for _, variant in maps))[:_MOST_VARIANTS]
    rows, columns = (
        {extent: str(extent) for extent in sorted({case.fields[side] for case in cases})}
        for side in ("rows", "columns")
    )
    scale = colour_scale([case.number("algbw_gbps") for case in cases])
    labelled = max(len(rows), len(columns)) <= _MOST_VALUES_A_SIDE
    # With one algorithm the layouts go side by side; otherwise each layout is a row of panels.
    across = len(variants) if len(variants) > 1 else len(layouts)
    width = min(max(2.1, 0.52 * len(columns)), 4.2)
    height = min(max(1.2, 0.36 * len(rows)), 3.0)
    grid = Grid(
        len(layouts) * len(variants), across, width, height, gap=0.18, right=COLOUR_BAR_ROOM, below=0.5, above=0.45
    )
    note = "Algorithm bandwidth: the tile's bytes over the median time. Darker is faster."
    figure, panels = frame(Heading("Tile collectives by shape", group.describe(), group.caveat, note), grid)
    for index, (panel, key) in enumerate(zip(panels, ((a, b) for a in layouts for b in variants), strict=True)):
        cells = {(case.fields["rows"], case.fields["columns"]): case.number("algbw_gbps") for case in maps.get(key, ())}
        draw_cells(panel, cells, rows, columns, scale, number_label if labelled else None)
        panel.set_title(f"{printable(key[1], 24)}\n{printable(key[0], 24)}", size=9)
        panel.set_xlabel("columns" if index + across >= len(panels) else "", size=8.5)
        panel.set_ylabel("" if index % across else "rows", size=8.5)
        panel.tick_params(labelleft=index % across == 0)
        panel.tick_params(axis="x", labelrotation=0 if labelled else 90)
    draw_colour_bar(figure, panels[across - 1], scale, "GB/s")
    return figure

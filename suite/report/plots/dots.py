"""A row for each problem and a marker for each variant: the plot for axes that are not a sweep."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from matplotlib.figure import Figure

from tilemark.suite.records import Axes
from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import axes_label, number_label, printable
from tilemark.suite.report.plots.canvas import Grid, Heading, frame, log_axis, look_of, text_width
from tilemark.suite.report.plots.curves import band, curves_of, legend_of
from tilemark.suite.report.plots.styles import MUTED
from tilemark.suite.report.study import Group

MOST_ROWS = 24
_MOST_PANELS = 12


def row_of(case: Case) -> Axes:
    """The problem, apart from what panels and headings already say."""
    return case.without("rank", "recipe", "data")


def pages(group: Group) -> list[Group]:
    """The timed cases, in as many parts as keep a figure's rows legible."""
    rows = list(group_by(group.timed, row_of).values())
    return [
        replace(group, cases=tuple(case for row in rows[start : start + MOST_ROWS] for case in row))
        for start in range(0, len(rows), MOST_ROWS)
    ]


def times(group: Group) -> Figure:
    return dot_plot(group, f"{group.benchmark} time", "median_us", "µs per call, lower is better", rate=False)


def dot_plot(group: Group, title: str, field: str, unit: str, *, rate: bool) -> Figure:
    """`field` of each case, in a panel for each recipe. The figure beside a row is its best."""
    cases = group.timed
    rows = {row: index for index, row in enumerate(group_by(cases, row_of))}
    labels = [printable(axes_label(row), 64) for row in rows]
    recipes = list(group_by(cases, lambda case: case.fields.get("recipe", "")).items())[:_MOST_PANELS]
    curves = curves_of(cases, lambda case: case.axes)
    columns = len(recipes) if len(recipes) < 4 else 2 if len(recipes) == 4 else 3
    grid = Grid(len(recipes), columns, (6.2, 4.1, 3.2)[columns - 1], 0.36 * len(rows) + 0.1, text_width(labels) + 0.1)
    note = "Markers are medians, and the number is the row's best; bars span the 10th to 90th percentile."
    figure, panels = frame(Heading(title, group.describe(), group.caveat, note), grid, legend_of(curves, line=False))
    values = [value for case in cases if (value := case.number(field)) > 0] or [1.0]
    # The axis runs past the largest value to leave room for its label.
    reach = max(values) * max(max(values) / min(values), 2) ** 0.14
    best_of: Callable[[Sequence[float]], float] = max if rate else min
    for index, (panel, (recipe, members)) in enumerate(zip(panels, recipes, strict=True)):
        present = [(curve, own) for curve in curves if (own := _of_recipe(curve.cases, recipe))]
        for lane, (curve, own) in enumerate(present):
            offset = 0.62 * ((lane + 0.5) / len(present) - 0.5)
            x, y = [case.number(field) for case in own], [rows[row_of(case)] + offset for case in own]
            spans = [(*band(case, case.number(field), rate=rate), math.nan) for case in own]
            panel.plot(
                [end for span in spans for end in span],
                [at for at in y for _ in range(3)],
                color=curve.style.colour,
                linewidth=1,
            )
            panel.plot(x, y, **look_of(curve.style, line=False))
        for row, rivals in group_by(members, row_of).items():
            if found := [value for case in rivals if (value := case.number(field)) > 0]:
                text, place = number_label(best_of(found)), (max(found), rows[row])
                panel.annotate(text, place, (7, 0), textcoords="offset points", va="center", size=8, color=MUTED)
        panel.barh(range(0, len(rows), 2), 1, 1, transform=panel.get_yaxis_transform(), color="#f4f5f7", zorder=0)
        log_axis(panel, "x", [*values, reach], most_ticks=9 if columns == 1 else 5)
        panel.set(ylim=(len(rows) - 0.5, -0.5), title=printable(recipe, 30))
        panel.set_yticks(*(([], []) if index % columns else (range(len(rows)), labels)), size=8.5)
        panel.set_xlabel(unit if index + columns >= len(panels) else "")
    return figure


def _of_recipe(cases: Sequence[Case], recipe: object) -> list[Case]:
    return [case for case in cases if case.fields.get("recipe", "") == recipe]

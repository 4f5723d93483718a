"""A panel for each problem, with a bar for each recipe and variant: the plot for axes that are not a sweep."""

import math
from collections.abc import Sequence
from dataclasses import replace

from matplotlib.axes import Axes as Panel
from matplotlib.figure import Figure

from tilemark.suite.records import Axes
from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import axes_label, number_label, printable, recipe_label
from tilemark.suite.report.plots.canvas import Grid, Heading, frame, look_of, text_width
from tilemark.suite.report.plots.curves import Curve, band, curves_of, legend_of
from tilemark.suite.report.plots.styles import INK, WASH
from tilemark.suite.report.study import Group, fastest

_COLUMNS = 3
_LANE_INCHES = 0.105
_MOST_LANES = 150
_LANES_A_PAGE = 130


def problem_of(case: Case) -> Axes:
    """The problem, apart from what headings and rows say."""
    return case.without("rank", "recipe", "rounding", "data")


def recipe_of(case: Case) -> str:
    return recipe_label(case.fields)


def pages(group: Group, per_page: int | None = None) -> list[Group]:
    """The timed cases, cut between problems: `per_page` at a time, or as many as make a figure of readable height."""
    problems = list(group_by(group.timed, problem_of).values())
    lanes = len({(recipe_of(case), case.variant, case.run) for case in group.timed})
    step = per_page or _COLUMNS * max(1, _LANES_A_PAGE // (lanes + 12))
    # A last page of one panel would look like a different plot.
    step += not per_page and len(problems) == step + 1
    return [
        replace(group, cases=tuple(case for rivals in problems[start : start + step] for case in rivals))
        for start in range(0, len(problems), step)
    ]


def times(group: Group) -> Figure:
    return bar_plot(group, f"{group.benchmark} time", "median_us", "µs per call, lower is better", rate=False)


def bar_plot(group: Group, title: str, field: str, unit: str, *, rate: bool) -> Figure:
    """`field` of each case. A recipe and variant keep the same lane in every panel."""
    problems = group_by(group.timed, problem_of)
    curves = curves_of(group.timed, lambda case: case.axes)
    lanes: dict[tuple[str, int], int] = {}
    blocks: dict[str, tuple[float, float]] = {}
    for recipe in group_by(group.timed, recipe_of):
        start = len(lanes) + len(blocks)
        present = [index for index, curve in enumerate(curves) if recipe in map(recipe_of, curve.cases)]
        if start < _MOST_LANES:
            lanes |= {(recipe, index): start + lane for lane, index in enumerate(present[:_MOST_LANES])}
            blocks[recipe] = start - 1, len(lanes) + len(blocks)
    depth = len(lanes) + len(blocks)
    columns = len(problems) if len(problems) <= 4 else 4 if len(problems) in (7, 8) else _COLUMNS
    height = max(depth * _LANE_INCHES, min(depth * 0.22, 2.0))
    grid = Grid(len(problems), columns, (5.4, 3.9, 3.0, 2.4)[columns - 1], height, text_width(list(blocks)) + 0.1, 0.55)
    note = "Medians, with the best one's value. The thick part of a bar spans the 10th to 90th percentile."
    heading = Heading(title, group.describe(), group.caveat, note)
    figure, panels = frame(heading, replace(grid, above=0.45), legend_of(curves, line=False))
    for index, (panel, (problem, cases)) in enumerate(zip(panels, problems.items(), strict=True)):
        placed: dict[int, int] = {}
        for number, curve in enumerate(curves):
            own = [case for case in curve.cases if problem_of(case) == problem and (recipe_of(case), number) in lanes]
            heights = [lanes[recipe_of(case), number] for case in own]
            _draw_bars(panel, curve, own, heights, field, rate)
            placed |= zip(map(id, own), heights, strict=True)
        for rivals in group_by(cases, recipe_of).values():
            best = fastest(case for case in rivals if id(case) in placed and case.number(field) > 0)
            if best:
                place = best.number(field), placed[id(best)]
                text = number_label(place[0])
                panel.annotate(text, place, (6, 0), textcoords="offset points", va="center", size=8, color=INK)
        for top, bottom in list(blocks.values())[1::2]:
            panel.axhspan(top, bottom, color=WASH, zorder=0, linewidth=0)
        largest = max((value for case in cases if (value := case.number(field)) > 0), default=1)
        panel.set(xlim=(0, 1.2 * largest), ylim=(depth - 1, -1), xlabel=unit if index + columns >= len(panels) else "")
        panel.set_title(title_of(problem), size=9.5)
        labelled = {} if index % columns else blocks
        panel.set_yticks([sum(ends) / 2 for ends in labelled.values()], list(labelled), size=8.5)
        panel.locator_params(axis="x", nbins=4)
        panel.grid(True, axis="x")
    return figure


def title_of(problem: Axes) -> str:
    """The model and layer above the shape, since a panel is too narrow for both."""
    origin = tuple(axis for axis in problem if axis[0] in ("model", "layer", "tp"))
    parts = origin, tuple(axis for axis in problem if axis not in origin)
    return "\n".join(printable(axes_label(part), 40) for part in parts if part)


def _draw_bars(
    panel: Panel, curve: Curve, cases: Sequence[Case], heights: Sequence[int], field: str, rate: bool
) -> None:
    values = [case.number(field) for case in cases]
    spreads = [band(case, value, rate=rate) for case, value in zip(cases, values, strict=True)]
    for spans, width in (([(0.0, value) for value in values], 1.3), (spreads, 3.5)):
        x = [end for span in spans for end in (*span, math.nan)]
        y = [height for height in heights for _ in range(3)]
        panel.plot(x, y, color=curve.style.colour, linewidth=width, alpha=0.6, solid_capstyle="butt")
    panel.plot(values, heights, **look_of(curve.style, line=False))

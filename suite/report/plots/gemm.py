"""Scaled GEMM: throughput and speed-up by shape and recipe, the roofline, and error against speed."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from tilemark.suite.records import Axes
from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import TIMES, UNQUANTISED, axes_label, list_label, number_label, printable
from tilemark.suite.report.plots.bars import bar_plot, problem_of, recipe_of, title_of
from tilemark.suite.report.plots.canvas import Grid, Heading, Key, frame, log_axis, look_of, text_width
from tilemark.suite.report.plots.curves import curves_of, legend_of
from tilemark.suite.report.plots.heat import draw_cells
from tilemark.suite.report.plots.styles import BLUE, INK, MUTED, RECIPE_STYLES, VERMILION, style_from_name
from tilemark.suite.report.study import Group, fastest, speedup

MOST_ROWS = 32
_MOST_RECIPES = 12
_MOST_ROOFS = 4
_MOST_SHAPE_LABELS = 6


def throughput(group: Group) -> Figure:
    return bar_plot(
        group, f"Scaled GEMM throughput by shape (M{TIMES}N{TIMES}K)", "tflops", "TFLOP/s, higher is better", rate=True
    )


def _speedups(group: Group) -> Mapping[tuple[Axes, str], float]:
    contests = group_by(group.timed, lambda case: (problem_of(case), recipe_of(case)))
    return {key: ratio for key, rivals in contests.items() if (ratio := speedup(rivals))}


def has_speedup(group: Group) -> bool:
    return group.timing != "emulated" and bool(_speedups(group))


def ratio_grid(heading: Heading, cells: Mapping[tuple[Axes, str], float]) -> Figure:
    """A row for each problem and a column for each recipe. Ratios above 1 are blue."""
    rows = {row: printable(axes_label(row), 64) for row, _ in cells}
    recipes = list(dict.fromkeys(recipe for _, recipe in cells))[:_MOST_RECIPES]
    columns = {recipe: recipe if len(recipes) <= 4 else recipe.replace("_", "\n") for recipe in recipes}
    grid = Grid(
        1,
        1,
        max(min(1.5 * len(columns), 6.0), 0.85 * len(columns)),
        0.36 * len(rows),
        text_width(list(rows.values())) + 0.1,
        0.7,
        above=0.05,
    )
    figure, (panel,) = frame(heading, grid)
    colours = LinearSegmentedColormap.from_list("speed-up", [VERMILION, "#ffffff", BLUE])
    draw_cells(
        panel, cells, rows, columns, ScalarMappable(LogNorm(1 / 2, 2), colours), lambda ratio: f"{ratio:.2f}{TIMES}"
    )
    return figure


def speedups(group: Group, title: str = "Scaled GEMM speed-up over the best baseline") -> Figure:
    rivals = list_label(list(dict.fromkeys(printable(case.variant, 20) for case in group.timed if case.baseline)), 5)
    note = f"Our best variant against the fastest of {rivals}. Blue: ours is faster.{group.absent_baselines}"
    heading = Heading(title, group.describe(), group.caveat, note)
    return ratio_grid(heading, _speedups(group))


def on_roofline(group: Group) -> list[Case]:
    needed = ("tflops", "intensity", "peak_tflops", "copy_gbps")
    # A row's intensity is its recipe's, which is not what the unquantised baseline moves.
    return [
        case for case in group.timed if case.variant != UNQUANTISED and all(case.number(name) > 0 for name in needed)
    ]


def roofline(group: Group) -> Figure:
    cases = on_roofline(group)
    curves = curves_of(cases, lambda case: case.axes)
    note = "A marker for each shape, recipe and variant. The slope is the measured copy rate; the flats are the peaks."
    figure, (panel,) = frame(
        Heading("Scaled GEMM roofline", group.describe(), group.caveat, note),
        Grid(above=0.05),
        legend_of(curves, line=False),
    )
    terabytes = median(case.number("copy_gbps") for case in cases) / 1000
    peaks = _distinct([case.number("peak_tflops") for case in cases])[:_MOST_ROOFS]
    ridge = peaks[0] / terabytes
    intensities, speeds = ([case.number(name) for case in cases] for name in ("intensity", "tflops"))
    log_axis(panel, "x", [min(intensities) / 1.3, max(intensities) * 1.3, ridge / 4, ridge * 4])
    log_axis(panel, "y", [min(speeds) / 1.2, max(speeds), peaks[0] * 1.15, peaks[-1] / 4])
    left, right = panel.get_xlim()
    panel.plot([left, ridge], [left * terabytes, peaks[0]], color=INK, linewidth=1.4)
    for peak in peaks:
        panel.plot([peak / terabytes, right], [peak, peak], color=INK, linewidth=1.4)
        place = (peak / terabytes, peak)
        panel.annotate(
            f"{number_label(peak)} TFLOP/s",
            place,
            (-10, 0),
            textcoords="offset points",
            ha="right",
            va="center",
            size=8.5,
        )
    middle = math.sqrt(max(left, panel.get_ylim()[0] / terabytes) * peaks[-1] / terabytes)
    place = (middle, middle * terabytes)
    panel.annotate(
        f"{number_label(terabytes * 1000)} GB/s", place, (-8, 5), textcoords="offset points", ha="right", size=8.5
    )
    for curve in curves:
        x, y = ([case.number(name) for case in curve.cases] for name in ("intensity", "tflops"))
        look: dict[str, Any] = {"markerfacecolor": "none", "zorder": 3} if curve.style.hollow else {"alpha": 0.85}
        panel.plot(x, y, rasterized=len(x) > 500, **look_of(curve.style, line=False, **look))
    shapes = group_by(cases, lambda case: case.only("m", "n", "k", "groups"))
    for shape, members in shapes.items() if len(shapes) <= _MOST_SHAPE_LABELS else ():
        slowest = min(members, key=lambda case: case.number("tflops"))
        place = slowest.number("intensity"), slowest.number("tflops")
        panel.annotate(
            axes_label(shape), place, (0, -14), textcoords="offset points", ha="center", size=7.5, color=MUTED
        )
    panel.set(xlabel="Arithmetic intensity (FLOP per byte)", ylabel="TFLOP/s")
    return figure


def _distinct(peaks: Sequence[float]) -> list[float]:
    """The peaks from the highest down, with those that differ only by measuring noise counted once."""
    kept: list[float] = []
    for peak in sorted(peaks, reverse=True):
        if not kept or peak < 0.85 * kept[-1]:
            kept.append(peak)
    return kept


def with_error(group: Group) -> list[Case]:
    measured = (case for case in group.timed if case.number("recipe_error") > 0 and case.number("tflops") > 0)
    return [case for case in measured if case.variant != UNQUANTISED]


def error_against_speed(group: Group) -> Figure:
    """Each recipe's fastest variant, on the least and the most work among the shapes that ran the most recipes."""
    shapes = {shape: group_by(cases, recipe_of) for shape, cases in group_by(with_error(group), problem_of).items()}
    best = {
        shape: {recipe: case for recipe, rivals in recipes.items() if (case := fastest(rivals))}
        for shape, recipes in shapes.items()
    }
    most = max(map(len, best.values()))
    work = {
        shape: max(case.number("tflops") * case.median_us for case in found.values())
        for shape, found in best.items()
        if len(found) == most
    }
    chosen = list(dict.fromkeys(pick(work, key=work.__getitem__) for pick in (min, max)))
    present = {recipe for shape in chosen for recipe in best[shape]}
    styles = {**RECIPE_STYLES, **{name: style_from_name(name) for name in sorted(present - RECIPE_STYLES.keys())}}
    looks = {name: look_of(styles[name], line=False, markersize=8.5, alpha=0.9) for name in styles if name in present}
    note = "Each recipe's fastest variant. Error is against the unquantised product. Lower right is best."
    heading = Heading("Scaled GEMM error against speed", group.describe(), group.caveat, note)
    grid = Grid(len(chosen), 2, 6.4 if len(chosen) == 1 else 4.0, 4.0, gap=0.65, above=0.45)
    figure, panels = frame(heading, grid, [Key("Recipe"), *(Key(name, look) for name, look in looks.items())])
    errors = [100 * case.number("recipe_error") for shape in chosen for case in best[shape].values()]
    for panel, shape in zip(panels, chosen, strict=True):
        speeds = [case.number("tflops") for case in best[shape].values()]
        for name, case in best[shape].items():
            panel.plot(case.number("tflops"), 100 * case.number("recipe_error"), **looks[name])
        plain = fastest(case for case in group.cases if case.variant == UNQUANTISED and problem_of(case) == shape)
        if plain and (speed := plain.number("tflops")) > 0:
            speeds.append(speed)
            panel.axvline(speed, color=MUTED, linewidth=1, linestyle=(0, (4, 2)))
            look: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "right", "color": MUTED}
            panel.annotate("bf16, unquantised", (speed, 0), (-3, 8), size=8.5, **look)
        panel.set_ylim(0, 1.12 * max(errors))
        panel.set(xlim=(0, 1.1 * max(speeds)), xlabel="TFLOP/s", title=title_of(shape))
        panel.grid(True)
    panels[0].set_ylabel("Relative error of the recipe (%)")
    return figure

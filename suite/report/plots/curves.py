"""Lines of one figure for each variant and run, kept readable however many there are."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes as Panel
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import printable
from tilemark.suite.report.plots.canvas import Grid, Heading, Key, frame, look_of
from tilemark.suite.report.plots.styles import INK, RUN_DASHES, Style, in_legend_order, style_of
from tilemark.suite.report.study import AUTO, fastest

_CROWD = 8
_MOST_CURVES = 36
_MOST_PANELS = 24
_MOST_MARKERS = 40

Measure = Callable[[Case], float]


@dataclass(frozen=True)
class Curve:
    """One variant's cases in one run. `run_style` is the run's look with the variant's taken out."""

    cases: tuple[Case, ...]
    style: Style
    run_style: Style
    bold: bool

    @property
    def first(self) -> Case:
        return self.cases[0]


def curves_of(cases: Sequence[Case], along: Callable[[Case], Any]) -> list[Curve]:
    """In a crowd, only a variant that is somewhere the best of ours, or the best baseline, is bold."""
    runs = list(dict.fromkeys(case.run for case in cases))
    lines = group_by(in_legend_order(cases), lambda case: (case.variant, case.run))
    # `auto` repeats whichever variant it picked, and must not take that one's place.
    leading = {AUTO} | {
        best.variant
        for rivals in group_by((case for case in cases if case.variant != AUTO), along).values()
        for side in (False, True)
        if (best := fastest(rivals, baseline=side))
    }
    return [
        Curve(
            tuple(members),
            style_of(members[0]) if len(runs) == 1 else _in_run(style_of(members[0]), runs.index(run), len(runs)),
            _in_run(Style(INK, ""), runs.index(run), len(runs)),
            len(lines) <= _CROWD or len(runs) > 1 or variant in leading,
        )
        for (variant, run), members in lines.items()
    ]


def _in_run(style: Style, index: int, runs: int) -> Style:
    """Overlaid runs keep the variant's hue and marker. Each has its own dashes, and later ones are paler."""
    white = 0.55 * index / max(runs - 1, 1)
    red, green, blue = (part + (1 - part) * white for part in to_rgb(style.colour))
    return replace(style, colour=to_hex((red, green, blue)), dashes=RUN_DASHES[index % len(RUN_DASHES)])


def legend_of(curves: Sequence[Curve], *, line: bool = True) -> list[Key]:
    overlaid = len({curve.first.run for curve in curves}) > 1
    keys = []
    for baseline, side in group_by(curves, lambda curve: curve.first.baseline).items():
        keys.append(Key("Baselines" if baseline else "tilemark"))
        for curve in side:
            label = f"{curve.first.variant} · {curve.first.run}" if overlaid else curve.first.variant
            keys.append(Key(label, look_of(curve.style, bold=curve.bold or not line, line=line)))
    return keys


def frame_curves(
    heading: Heading, curves: Sequence[Curve], labels: tuple[str, str], extra: Iterable[Key] = ()
) -> tuple[Figure, list[tuple[Panel, Sequence[Curve]]]]:
    """One panel for all the curves, or a panel a variant when overlaid runs would crowd it."""
    runs = {curve.first.run: curve.run_style for curve in curves}
    if len(runs) == 1 or len(curves) <= _CROWD:
        if not all(curve.bold for curve in curves):
            heading = replace(heading, note=f"{heading.note} Bold: the best of ours or of the baselines at some size.")
        if len(curves) > _MOST_CURVES:
            heading = replace(heading, note=f"{heading.note} {_MOST_CURVES} of {len(curves):,} variants.")
            kept = {id(curve) for curve in sorted(curves, key=lambda curve: not curve.bold)[:_MOST_CURVES]}
            curves = [curve for curve in curves if id(curve) in kept]
        figure, (panel,) = frame(heading, Grid(above=0.05), [*legend_of(curves), *extra])
        panel.set(xlabel=labels[0], ylabel=labels[1])
        return figure, [(panel, curves)]
    variants = list(group_by(curves, lambda curve: curve.first.variant).items())
    if len(variants) > _MOST_PANELS:
        heading = replace(heading, note=f"{heading.note} The first {_MOST_PANELS} of {len(variants)} variants.")
        del variants[_MOST_PANELS:]
    keys = [Key(run, look_of(style)) for run, style in runs.items()]
    columns = min(4, math.ceil(math.sqrt(len(variants))))
    grid = Grid(len(variants), columns, 9.6 / columns - 0.2, 5.2 / max(columns, 1.2) + 0.3, below=0.35, gap=0.25)
    figure, panels = frame(heading, grid, [Key("Runs"), *keys, *extra])
    for index, (panel, (variant, _)) in enumerate(zip(panels, variants, strict=True)):
        panel.set_title(printable(variant, 24))
        panel.set_ylabel(labels[1] if index % columns == 0 else "", size=8)
        panel.tick_params(labelleft=index % columns == 0, labelsize=8)
    return figure, [(panel, members) for panel, (_, members) in zip(panels, variants, strict=True)]


def band(case: Case, value: float, *, rate: bool) -> tuple[float, float]:
    """The spread of a figure that is proportional to the case's time or, for a `rate`, to its inverse."""
    if rate:
        return value * case.median_us / case.high_us, value * case.median_us / case.low_us
    return value * case.low_us / case.median_us, value * case.high_us / case.median_us


def draw_curve(panel: Panel, curve: Curve, x: Measure, y: Measure, *, rate: bool, small: bool = False) -> None:
    cases = sorted(curve.cases, key=x)
    across, up = [x(case) for case in cases], [y(case) for case in cases]
    look = look_of(curve.style, bold=curve.bold)
    if curve.first.variant == AUTO:
        # It mostly retraces another curve, which shows between its dashes.
        look.update(zorder=4.5)
    if small:
        look.update(linewidth=1.4, markersize=0.6 * look["markersize"], markeredgewidth=0.7)
    panel.plot(across, up, markevery=math.ceil(len(cases) / _MOST_MARKERS), **look)
    low, high = zip(*(band(case, value, rate=rate) for case, value in zip(cases, up, strict=True)), strict=True)
    alpha = 0.16 if curve.bold else 0.05
    panel.fill_between(
        across, low, high, color=curve.style.colour, alpha=alpha, linewidth=0, rasterized=len(cases) > 500
    )

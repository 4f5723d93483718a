"""Allreduce: latency, bus bandwidth and speed-up against size, and latency against the rank count."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes as Panel
from matplotlib.figure import Figure

from tilemark.suite.records.cases import Case, group_by, pool
from tilemark.suite.records.labels import TIMES, size_label
from tilemark.suite.report.plots.canvas import (
    Grid,
    Heading,
    Key,
    duration,
    frame,
    log_axis,
    look_of,
    set_ticks,
    size_axis,
)
from tilemark.suite.report.plots.curves import Measure, curves_of, draw_curve, frame_curves, legend_of
from tilemark.suite.report.plots.styles import INK, WASH, in_legend_order, style_of
from tilemark.suite.report.study import Group, fastest, speedup

BAND_NOTE = "Medians; bands span the 10th to 90th percentile."
_LIMIT_LOOK: dict[str, Any] = {"color": "#c9b98a", "linewidth": 2.6, "solid_capstyle": "round", "zorder": 2}
_TIME_LABEL = "Time per call, lower is better"
_MOST_SPEEDUP_LABELS = 20


def size_of(case: Case) -> float:
    return case.number("size_bytes")


def time_of(case: Case) -> float:
    return case.median_us


def sized(group: Group) -> list[Case]:
    """The cases that have a place on a logarithmic size axis."""
    return [case for case in group.timed if size_of(case) > 0]


def latency(group: Group) -> Figure:
    cases = sized(group)
    span, note = _time_span(cases)
    heading = Heading("Allreduce latency", group.describe(), group.caveat, note)
    figure, panels = _against_size(heading, cases, time_of, _TIME_LABEL, rate=False)
    # At small sizes the limit is far below any real call, and would flatten the curves if it set the axis.
    limits = [limit for case in cases if (limit := case.number("limit_us")) > span[0] / 1.5]
    for panel in panels:
        log_axis(panel, "y", [*span, *limits], duration, 10 if len(panels) == 1 else 5)
    return figure


def _time_span(cases: Sequence[Case]) -> tuple[tuple[float, float], str]:
    """The range of times to show, and the plot's note. Far slower curves start in view, and may then leave it."""
    curves = curves_of(cases, size_of)
    slowest = max(map(time_of, cases))
    leading = max(time_of(case) for curve in curves if curve.bold for case in curve.cases)
    top = min(slowest, max(4 * leading, *(2 * min(map(time_of, curve.cases)) for curve in curves)))
    return (min(map(time_of, cases)), top), BAND_NOTE + (" Far slower curves run off the top." if top < slowest else "")


def bandwidth(group: Group) -> Figure:
    # One rank moves nothing over the bus, so its bus bandwidth is zero by definition.
    field, name = ("busbw_gbps", "bus bandwidth") if group.ranks > 1 else ("algbw_gbps", "algorithm bandwidth")
    heading = Heading(f"Allreduce {name}", group.describe(), group.caveat, BAND_NOTE)
    cases = sized(group)
    label = f"{name.capitalize()} (GB/s), higher is better"
    figure, panels = _against_size(heading, cases, lambda case: case.number(field), label, rate=True)
    peak = max((rate for case in cases if (rate := case.number(field)) > 0), default=1)
    limit = max(panel.dataLim.y1 for panel in panels)
    for panel in panels:
        panel.set_ylim(0, 1.06 * (limit if peak < limit < 4 * peak else peak))
        panel.grid(True, axis="y")
    return figure


def _against_size(
    heading: Heading, cases: Sequence[Case], measure: Measure, label: str, *, rate: bool
) -> tuple[Figure, list[Panel]]:
    limited = {(case.run, size_of(case)): case for case in cases if case.number("limit_us") > 0}
    limits = group_by(sorted(limited.values(), key=size_of), lambda case: case.run)
    extra = [Key("Limit"), Key("speed of light", _LIMIT_LOOK)] if limits else []
    figure, panels = frame_curves(heading, curves_of(cases, size_of), ("Message size", label), extra)
    for panel, curves in panels:
        size_axis(panel, [size_of(case) for case in cases], 10 if len(panels) == 1 else 4)
        for curve in curves:
            draw_curve(panel, curve, size_of, measure, rate=rate, small=len(panels) > 1)
        for points in limits.values():
            values = [
                measure(case) * (case.median_us / case.number("limit_us")) ** (1 if rate else -1) for case in points
            ]
            panel.plot([size_of(case) for case in points], values, **_LIMIT_LOOK)
    return figure, [panel for panel, _ in panels]


def has_speedup(group: Group) -> bool:
    return group.timing != "emulated" and any(map(speedup, group_by(sized(group), size_of).values()))


def speedups(group: Group) -> Figure:
    """Each of our variants against whichever baseline is fastest at that size, whose marker sits on the line at 1."""
    rivals = {size: cases for size, cases in sorted(group_by(sized(group), size_of).items()) if speedup(cases)}
    bar = {size: theirs for size, cases in rivals.items() if (theirs := fastest(cases, baseline=True))}
    best = {size: ratio for size, cases in rivals.items() if (ratio := speedup(cases))}
    ours = [case for cases in rivals.values() for case in cases if not case.baseline]

    def ratio_of(case: Case) -> float:
        return bar[size_of(case)].median_us / case.median_us

    curves = curves_of(ours, size_of)
    holders = group_by(in_legend_order(bar.values()), lambda case: case.variant)
    keys = [Key(name, look_of(style_of(cases[0]), line=False)) for name, cases in holders.items()]
    floor = min(1, *best.values()) / 2.5
    note = BAND_NOTE + (" Far slower curves run off the bottom." if min(map(ratio_of, ours)) < floor else "")
    heading = Heading(
        "Allreduce speed-up over the best baseline", group.describe(), group.caveat, note + group.absent_baselines
    )
    labels = ("Message size", "Best baseline's time / ours, higher is better")
    figure, ((panel, _),) = frame_curves(heading, curves, labels, [Key("Best baseline"), *keys])
    size_axis(panel, list(rivals))
    span = [1, 1.06 * max(best.values()), max(floor, min(map(ratio_of, ours)))]
    log_axis(panel, "y", span, lambda ratio: f"{ratio:g}{TIMES}")
    panel.axhspan(panel.get_ylim()[0], 1, color=WASH, zorder=0)
    panel.axhline(1, color=INK, linewidth=1, zorder=2)
    for curve in curves:
        draw_curve(panel, curve, size_of, ratio_of, rate=True)
    for cases in holders.values():
        look = look_of(style_of(cases[0]), line=False, zorder=5)
        panel.plot([size_of(case) for case in cases], [1] * len(cases), **look)
    for size, ratio in list(best.items())[:: math.ceil(len(best) / _MOST_SPEEDUP_LABELS)]:
        text = f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"
        label = panel.annotate(text, (size, ratio), (0, 9), textcoords="offset points", ha="center", size=8.5, zorder=6)
        label.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85})
    return figure


def scaling_sizes(groups: Sequence[Group]) -> list[float]:
    """The smallest, a middle and the largest of the sizes that were measured at the most rank counts."""
    counts = group_by({(size_of(case), case.ranks) for group in groups for case in sized(group)}, lambda pair: pair[0])
    most = max(map(len, counts.values()), default=0)
    common = sorted(size for size, found in counts.items() if len(found) == most > 1)
    return sorted({common[0], common[len(common) // 2], common[-1]}) if common else []


def scaling(groups: Sequence[Group]) -> Figure:
    """`groups` differ only in their runs and rank counts."""
    sizes = scaling_sizes(groups)
    everything = replace(groups[0], cases=tuple(case for group in groups for case in sized(group)))
    repeats = group_by(everything.cases, lambda case: (case.variant, case.ranks, size_of(case)))
    cases = [replace(pool(found), run="") for (_, _, size), found in repeats.items() if size in sizes]
    ranks = sorted({case.ranks for case in cases})
    curves = curves_of(cases, lambda case: (case.ranks, size_of(case)))
    subtitle = replace(everything, hardware=everything.models).describe(f"{ranks[0]} to {ranks[-1]} ranks")
    heading = Heading("Allreduce scaling", subtitle, everything.caveat, BAND_NOTE)
    figure, panels = frame(
        heading, Grid(len(sizes), 3, 8.4 / max(len(sizes), 1.3) - 0.1, 4.2, gap=0.75), legend_of(curves)
    )
    for panel, size in zip(panels, sizes, strict=True):
        for curve in curves:
            if at_size := tuple(case for case in curve.cases if size_of(case) == size):
                draw_curve(panel, replace(curve, cases=at_size), lambda case: case.ranks, time_of, rate=False)
        panel.set(title=size_label(size), xlabel="Ranks", xscale="log")
        set_ticks(panel.xaxis, ranks[:: math.ceil(len(ranks) / 8)], lambda count: f"{count:.0f}")
        log_axis(panel, "y", [case.median_us for case in cases if size_of(case) == size], duration)
    panels[0].set_ylabel(_TIME_LABEL)
    return figure

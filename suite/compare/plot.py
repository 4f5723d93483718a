"""A comparison as a picture: every ratio with its interval, a panel for each benchmark."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes as Panel
from matplotlib.figure import Figure

from tilemark.suite.compare import Comparison, Finding
from tilemark.suite.compare.statistics import Change
from tilemark.suite.compare.summary import headline
from tilemark.suite.records.cases import group_by
from tilemark.suite.records.labels import TIMES, TIMING_CAVEATS, axes_label, printable
from tilemark.suite.report.plots.canvas import Grid, Heading, Key, frame, log_axis, look_of
from tilemark.suite.report.plots.styles import BLUE, INK, ORANGE, VERMILION, Style

_STYLES = {
    "slower": Style(VERMILION, "^"),
    "unclear": Style(ORANGE, "D", hollow=True),
    "same": Style("#8b93a1", "o"),
    "faster": Style(BLUE, "v"),
}
_MOST_PANELS = 6
_MOST_LABELS = 40
_MOST_LEVEL_LABELS = 6
_MOST_INTERVALS = 2000


def draw_comparison(comparison: Comparison) -> Figure:
    """At least one finding must have a change."""
    old, new = comparison.old, comparison.new
    order = {key: index for index, key in enumerate(new.cases)}
    timed = [(finding, finding.change) for finding in comparison.findings if finding.change]
    timed.sort(key=lambda pair: order[pair[0].benchmark, pair[0].axes, pair[0].variant])
    benchmarks = list(group_by(timed, lambda pair: pair[0].benchmark).items())[:_MOST_PANELS]
    timings = sorted(old.timings | new.timings)
    parts = f"{old.label} → {new.label}", new.facts["hardware"], f"{min(new.ranks)} ranks", " and ".join(timings)
    subtitle = "  ·  ".join(parts) + " timing"
    caveat = next((TIMING_CAVEATS[timing] for timing in timings if timing in TIMING_CAVEATS), "")
    note = "A marker for each case, in the order in which each variant ran them. The grey band is the minimum effect."
    keys = [Key(name, look_of(style, line=False)) for name, style in _STYLES.items()]
    heading = Heading(headline(comparison), printable(subtitle, 300), caveat, note)
    figure, panels = frame(heading, Grid(len(benchmarks), 1, 9.2, 2.7, below=1.15), keys)
    for panel, (benchmark, members) in zip(panels, benchmarks, strict=True):
        _draw_benchmark(panel, members, comparison.min_effect)
        panel.set(title=printable(benchmark, 40) if len(panels) > 1 else "", ylabel="New time / old time")
    return figure


def _draw_benchmark(panel: Panel, members: Sequence[tuple[Finding, Change]], min_effect: float) -> None:
    variants = group_by(members, lambda pair: pair[0].variant)
    placed = [
        (index + 0.1 + 0.8 * (step + 0.5) / len(own), finding, change)
        for index, own in enumerate(variants.values())
        for step, (finding, change) in enumerate(own)
    ]
    dense = len(placed) > _MOST_INTERVALS
    for name, points in group_by(placed, lambda point: point[1].verdict).items():
        look = look_of(_STYLES[name], bold=name in ("slower", "faster"), line=False)
        panel.plot([x for x, *_ in points], [change.ratio for *_, change in points], rasterized=dense, **look)
        if not dense:
            spans = [(x, y) for x, _, change in points for y in (change.low, change.high, math.nan)]
            panel.plot(*zip(*spans, strict=True), color=look["color"], linewidth=0.8, alpha=0.55)
    x, worst, change = max(placed, key=lambda point: (point[1].verdict == "slower", point[2].ratio))
    if worst.verdict == "slower":
        side = -1 if x > len(variants) / 2 else 1
        text = printable(axes_label(worst.axes), 70)
        look = {"ha": "right" if side < 0 else "left", "size": 8.5, "color": VERMILION, "zorder": 6}
        look["bbox"] = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        panel.annotate(text, (x, change.ratio), (7 * side, 7), textcoords="offset points", **look)
    ratios = [change.ratio for *_, change in placed]
    log_axis(panel, "y", [*ratios, 1 + min_effect, 1 / (1 + min_effect)], lambda ratio: f"{ratio:g}{TIMES}", 8)
    panel.axhspan(1 / (1 + min_effect), 1 + min_effect, color="#eef0f3", zorder=0)
    panel.axhline(1, color=INK, linewidth=0.8)
    names = [printable(name, 22) for name in variants][:: math.ceil(len(variants) / _MOST_LABELS)]
    ticks = [index + 0.5 for index in range(0, len(variants), math.ceil(len(variants) / _MOST_LABELS))]
    slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if len(names) > _MOST_LEVEL_LABELS else {}
    panel.set_xticks(ticks, names, minor=False, size=8.5, **slant)
    panel.set_xlim(0, len(variants))

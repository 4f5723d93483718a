"""The frame that every plot shares: heading, panels, legend and caveat, and saving as PNG and SVG.

Sizes are in inches and are worked out here, because matplotlib's layout engines draw each figure twice more.
"""

import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes as Panel
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from tilemark.suite.records.labels import printable, size_label
from tilemark.suite.report.plots.styles import GRID, INK, MUTED, Style

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "font.family": "DejaVu Sans",
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b8bfca",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "svg.hashsalt": "tilemark",
}
_DOTS_PER_INCH = 130
_MARGIN = 0.25
_MIN_WIDTH = 8.5
_LEGEND_LINE = 0.205
_MOST_LEGEND_LINES = 40


@dataclass(frozen=True)
class Heading:
    title: str
    subtitle: str
    caveat: str = ""
    note: str = ""


@dataclass(frozen=True)
class Grid:
    """`count` panels of one size. `right` leaves room for a colour bar, and the other margins for labels."""

    count: int = 1
    columns: int = 1
    width: float = 7.4
    height: float = 4.6
    left: float = 0.8
    below: float = 0.6
    gap: float = 0.3
    right: float = 0.0
    above: float = 0.3


@dataclass(frozen=True)
class Key:
    """A line of the legend. With no `look` it is a heading."""

    label: str
    look: dict[str, Any] | None = None


def text_width(labels: Sequence[str]) -> float:
    """Room enough for the longest of some tick or legend labels."""
    return 0.074 * max(map(len, labels), default=0)


def frame(heading: Heading, grid: Grid, legend: Sequence[Key] = ()) -> tuple[Figure, list[Panel]]:
    if len(legend) > _MOST_LEGEND_LINES:
        legend = [*legend[:_MOST_LEGEND_LINES], Key(f"and {len(legend) - _MOST_LEGEND_LINES} more")]
    labels = [printable(key.label, 44) for key in legend]
    columns = min(grid.columns, grid.count)
    panels_end = _MARGIN + grid.left + columns * (grid.width + grid.gap) - grid.gap
    width = max(_MIN_WIDTH, panels_end + grid.right + (0.8 + text_width(labels) if legend else 0.1) + _MARGIN)
    subtitle, note = (
        textwrap.wrap(text, int((width - 2 * _MARGIN) * 13.5)) for text in (heading.subtitle, heading.note)
    )
    top = 0.72 + 0.19 * len(subtitle)
    above = grid.above
    pitch = above + grid.height + grid.below
    body = max(math.ceil(grid.count / columns) * pitch, _LEGEND_LINE * len(legend) + 0.2)
    height = top + body + 0.17 * len(note) + 0.19 * bool(heading.caveat) + 0.2
    figure = Figure(figsize=(width, height), dpi=_DOTS_PER_INCH)

    def write(text: str, depth: float, **look: Any) -> None:
        figure.text(_MARGIN / width, 1 - depth / height, text, va="top", linespacing=1.35, **look)

    write(printable(heading.title, 90), 0.22, size=14, weight="bold")
    write("\n".join(subtitle), 0.53, color=MUTED)
    write(heading.caveat, top + body + 0.03, size=9, weight="bold", color="#9a4b00")
    write("\n".join(note), top + body + 0.03 + 0.19 * bool(heading.caveat), size=8.5, color=MUTED)
    panels = []
    for index in range(grid.count):
        row, column = divmod(index, columns)
        x = _MARGIN + grid.left + column * (grid.width + grid.gap)
        y = height - top - row * pitch - above - grid.height
        panels.append(figure.add_axes((x / width, y / height, grid.width / width, grid.height / height)))
    if legend:
        drawn = figure.legend(
            [Line2D([], [], **(key.look or {"linestyle": "none"})) for key in legend],
            labels,
            loc="upper left",
            bbox_to_anchor=((panels_end + grid.right + 0.12) / width, 1 - top / height),
            frameon=False,
            fontsize=9,
            handlelength=2.6,
            labelspacing=0.55,
            borderaxespad=0,
        )
        for key, text in zip(legend, drawn.get_texts(), strict=True):
            if key.look is None:
                text.set(weight="bold", color=MUTED, size=8.5)
    return figure, panels


def look_of(style: Style, *, bold: bool = True, line: bool = True, **changes: Any) -> dict[str, Any]:
    """A style as matplotlib's arguments. Bold lines lie over thin ones."""
    return {
        "color": style.colour,
        "linestyle": ((0, style.dashes) if style.dashes else "-") if line else "none",
        "linewidth": 1.9 if bold else 0.9,
        "marker": style.marker,
        "markersize": (6 if bold else 3.6) * (1.45 if style.marker == "*" else 1),
        "markerfacecolor": "white" if style.hollow else style.colour,
        "markeredgewidth": 1.1 if style.hollow and bold else 0.6,
        "alpha": 1 if bold else 0.7,
        "zorder": 4 if bold else 3,
        **changes,
    }


def set_ticks(axis: Axis, ticks: Sequence[float], label: Callable[[float], str]) -> None:
    axis.set_major_locator(FixedLocator(list(ticks)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(value)))
    axis.set_minor_locator(NullLocator())


def plain_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(microseconds: float) -> str:
    scale, unit = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms") if microseconds >= 1e3 else (1, "µs")
    return f"{plain_number(microseconds / scale)} {unit}"


def log_axis(
    panel: Panel,
    which: str,
    values: Sequence[float],
    label: Callable[[float], str] = plain_number,
    most_ticks: int = 10,
) -> None:
    """A logarithmic axis that spans the positive `values`, with round ticks as dense as fit."""
    positive = [value for value in values if value > 0] or [1.0]
    pad = max(1.12, (max(positive) / min(positive)) ** 0.05)
    low, high = min(positive) / pad, max(positive) * pad
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    fine = (1, 1.1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9)
    for steps in (fine, (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [tick for decade in decades for step in steps if low <= (tick := step * 10.0**decade) <= high]
        if len(ticks) <= most_ticks:
            break
    panel.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    set_ticks(getattr(panel, f"{which}axis"), ticks[:: math.ceil(len(ticks) / most_ticks) or 1], label)
    panel.grid(True, axis="x" if which == "x" else "y")


def size_axis(panel: Panel, sizes: Sequence[float], most_ticks: int = 10) -> None:
    """Message sizes along x, ticked at powers of two so that the labels are whole KiB and MiB."""
    low, high = math.log2(min(sizes)), math.log2(max(sizes))
    step = next(step for step in (1, 2, 4, 5, 10, 20, 64) if (high - low) / step < most_ticks)
    powers = [2.0**power for power in range(math.ceil(low), math.floor(high) + 1) if power % step == 0]
    pad = max(0.03 * (high - low), 0.02)
    panel.set(xscale="log", xlim=(2 ** (low - pad), 2 ** (high + pad)))
    set_ticks(panel.xaxis, powers if len(powers) > 1 else sorted({min(sizes), max(sizes)}), size_label)
    panel.grid(True, axis="x")


def save(draw: Callable[[], Figure], stem: Path) -> list[Path]:
    """Draw a figure under the shared settings, whatever the user's own are, and write its PNG and SVG."""
    paths = [stem.with_name(f"{stem.name}.{suffix}") for suffix in ("png", "svg")]
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        figure.savefig(paths[0], pil_kwargs={"compress_level": 3})
        figure.savefig(paths[1], metadata={"Date": None})
    return paths

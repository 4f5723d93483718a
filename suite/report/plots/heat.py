"""Grids of coloured cells with their values written in."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes as Panel
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from tilemark.suite.report.plots.canvas import plain_number, set_ticks
from tilemark.suite.report.plots.styles import INK, WASH

COLOUR_BAR_ROOM = 1.05
MOST_LABELLED = 16


def colour_scale(values: Sequence[float], *, lower_is_better: bool = False) -> ScalarMappable:
    """Darker is better. Like values get like colours: a narrow range is not stretched over the whole scale."""
    positive = [value for value in values if value > 0] or [1.0]
    low, high = min(positive), max(positive)
    norm = LogNorm(low, high) if high > 20 * low else Normalize(0, high)
    return ScalarMappable(norm, colormaps["YlGnBu_r" if lower_is_better else "YlGnBu"])


def draw_cells(
    panel: Panel,
    cells: Mapping[tuple[Any, Any], float],
    rows: Mapping[Any, str],
    columns: Mapping[Any, str],
    scale: ScalarMappable,
    label: Callable[[float], str] | None,
) -> None:
    """`rows` and `columns` map the keys of `cells` to tick labels. A cell with no value stays blank."""
    values = np.array([[cells.get((row, column), math.nan) for column in columns] for row in rows])
    colours = scale.to_rgba(np.ma.masked_invalid(values))
    edges = 1.2 if max(values.shape) <= 2 * MOST_LABELLED else 0
    panel.pcolormesh(colours, edgecolors="white", linewidth=edges, rasterized=not edges)
    panel.set(ylim=(len(rows), 0), facecolor=WASH)
    panel.spines[:].set_visible(False)
    for axis, names in ((panel.xaxis, list(columns.values())), (panel.yaxis, list(rows.values()))):
        step = math.ceil(len(names) / (MOST_LABELLED if axis is panel.xaxis or not label else 4 * MOST_LABELLED))
        axis.set_ticks(np.arange(len(names))[::step] + 0.5, names[::step], size=8.5)
    if label is None:
        return
    for row, column in np.argwhere(values > 0):
        dark = colours[row, column, :3] @ (0.3, 0.59, 0.11) < 0.55
        look: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "color": "white" if dark else INK}
        panel.text(column + 0.5, row + 0.5, label(values[row, column]), **look)


def draw_colour_bar(figure: Figure, beside: Panel, scale: ScalarMappable, label: str) -> None:
    box, inch = beside.get_position(), 1 / figure.get_figwidth()
    bar = figure.colorbar(scale, figure.add_axes((box.x1 + 0.2 * inch, box.y0, 0.13 * inch, box.height)), label=label)
    bar.outline.set_visible(False)
    low, high = bar.ax.get_ylim()
    set_ticks(bar.ax.yaxis, [tick for tick in bar.get_ticks() if low <= tick <= high], plain_number)

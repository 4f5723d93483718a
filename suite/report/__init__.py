"""Plots and the one-page report, made from stored results alone."""

from collections.abc import Sequence
from pathlib import Path

from tilemark.suite.records import writing_to
from tilemark.suite.report.page import render_page
from tilemark.suite.report.plots import plan_plots
from tilemark.suite.report.plots.canvas import save
from tilemark.suite.report.study import read_runs, sort_into_groups
from tilemark.suite.report.winners_file import winners_json

MAX_PLOTS = 24


def write_report(directories: Sequence[Path], out: Path, max_plots: int = MAX_PLOTS) -> list[Path]:
    """Write `report.html`, `winners.json` and `plots/` in `out`, and return the files written, the page first.

    Past `max_plots`, every kind of plot gets its first figure before any gets its second.
    """
    runs = read_runs(directories)
    groups = sort_into_groups(runs)
    plots = plan_plots(groups)
    chosen = {plot.name for plot in sorted(plots, key=lambda plot: plot.turn)[:max_plots]}
    page, folder = out / "report.html", out / "plots"
    with writing_to(out):
        (folder if chosen else out).mkdir(parents=True, exist_ok=True)
        saved = [(plot, save(plot.draw, folder / plot.name)) for plot in plots if plot.name in chosen]
        drawn = [(plot, svg) for plot, (_, svg) in saved]
        page.write_text(render_page(runs, groups, drawn, len(plots) - len(drawn)), encoding="utf-8")
        files = [page]
        if winners := winners_json(groups):
            files.append(out / "winners.json")
            files[-1].write_text(winners, encoding="utf-8")
    return [*files, *(path for _, paths in saved for path in paths)]

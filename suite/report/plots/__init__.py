"""Which plots a set of results gives, and what their files are called."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from tilemark.suite.records.cases import group_by
from tilemark.suite.records.labels import axes_label
from tilemark.suite.report.plots import allreduce, bars, gemm, gemm_allreduce, p2p, tile
from tilemark.suite.report.study import Group


@dataclass(frozen=True)
class Plot:
    """A figure that is not yet drawn. `turn` counts the plots of its kind before it."""

    name: str
    benchmark: str
    description: str
    draw: Callable[[], Figure]
    turn: int


@dataclass(frozen=True)
class _Kind:
    """`parts` cuts a group into one group a figure, and `applies` says whether there is anything to draw in one."""

    name: str
    draw: Callable[[Group], Figure]
    applies: Callable[[Group], object]
    parts: Callable[[Group], Sequence[Group]] = lambda group: [group]


def _pages_of_each_run(group: Group) -> list[Group]:
    return [page for run in group.each_run() for page in bars.pages(run, gemm.MOST_ROWS)]


_KINDS: Mapping[str, tuple[_Kind, ...]] = {
    "allreduce": (
        _Kind("speedup", allreduce.speedups, allreduce.has_speedup, Group.each_run),
        _Kind("latency", allreduce.latency, allreduce.sized),
        _Kind("bandwidth", allreduce.bandwidth, allreduce.sized),
    ),
    "tile": (_Kind("heatmap", tile.heat_map, tile.shaped, Group.each_run),),
    "p2p": (
        _Kind("matrix", p2p.matrices, p2p.paired, Group.each_run),
        _Kind("bandwidth", p2p.bandwidth, p2p.has_sweep),
    ),
    "gemm": (
        _Kind("speedup", gemm.speedups, gemm.has_speedup, _pages_of_each_run),
        _Kind("throughput", gemm.throughput, bool, bars.pages),
        _Kind("roofline", gemm.roofline, gemm.on_roofline, Group.each_run),
        _Kind("error", gemm.error_against_speed, gemm.with_error, Group.each_run),
    ),
    "gemm-allreduce": (
        _Kind("speedup", gemm_allreduce.speedups, gemm.has_speedup, _pages_of_each_run),
        _Kind("fusion", gemm_allreduce.fusion, gemm_allreduce.gains, _pages_of_each_run),
        _Kind("time", bars.times, bool, bars.pages),
    ),
}
_ANY_BENCHMARK = (_Kind("time", bars.times, bool, bars.pages),)


def plan_plots(groups: Sequence[Group]) -> list[Plot]:
    """Every plot, in reading order. A name has a suffix only for what tells it from others of its kind."""
    plots = []
    taken: Counter[str] = Counter()
    for benchmark, name, figures in _figures(groups):
        tags = [_tags(group) for group, _ in figures]
        varying = [key for key in {key: 0 for tag in tags for key in tag} if len({tag.get(key) for tag in tags}) > 1]
        # Runs need naming only where nothing else tells the figures apart.
        if len({tuple(tag.get(key) for key in varying if key != "run") for tag in tags}) == len(tags):
            varying = [key for key in varying if key != "run"]
        for turn, ((group, draw), tag) in enumerate(zip(figures, tags, strict=True)):
            words = " ".join((benchmark, name, *(tag.get(key, "") for key in varying)))
            stem = "-".join(re.findall("[a-z0-9]+", words.lower()))[:120]
            taken[stem] += 1
            stem += f"_{taken[stem]}" if taken[stem] > 1 else ""
            plots.append(Plot(stem, benchmark, f"{benchmark} {name}: {group.describe()}", draw, turn))
    return plots


def _figures(groups: Sequence[Group]) -> Iterator[tuple[str, str, list[tuple[Group, Callable[[], Figure]]]]]:
    for benchmark, members in group_by(groups, lambda group: group.benchmark).items():
        for kind in _KINDS.get(benchmark, _ANY_BENCHMARK):
            parts = [part for group in members for part in kind.parts(group) if kind.applies(part)]
            yield benchmark, kind.name, [(part, partial(kind.draw, part)) for part in parts]
        if benchmark == "allreduce":
            runs = [run for group in members for run in group.each_run()]
            families = group_by(runs, lambda run: (run.timing, run.setting, run.models[run.cases[0].run])).values()
            scaled = [family for family in families if allreduce.scaling_sizes(family)]
            yield benchmark, "scaling", [(family[0], partial(allreduce.scaling, family)) for family in scaled]


def _tags(group: Group) -> dict[str, str]:
    setting = {name: axes_label(((name, value),)) for name, value in group.setting}
    runs = group.runs
    return {**setting, "ranks": f"{group.ranks}ranks", "timing": group.timing, "run": runs[0] if len(runs) == 1 else ""}

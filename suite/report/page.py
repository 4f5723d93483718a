"""The report as one HTML file that needs nothing beside it."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from tilemark.suite.records.cases import FAILED, group_by
from tilemark.suite.records.labels import TIMING_CAVEATS, count_label, list_label, printable
from tilemark.suite.records.machine import facts, launched_as, notes, repeat_command
from tilemark.suite.report import tables
from tilemark.suite.report.plots import Plot
from tilemark.suite.report.study import Group, Run
from tilemark.suite.report.winners import TIE, is_ranked

_MOST_TABLES = 60


def render_page(runs: Sequence[Run], groups: Sequence[Group], drawn: Sequence[tuple[Plot, Path]], undrawn: int) -> str:
    """`drawn` pairs each plot with its SVG file."""
    statuses = Counter(printable(case.status, 20) for run in runs for case in run.cases)
    parts = [
        part for group in groups for part in group.each_run() if any(case.status != "skipped" for case in part.cases)
    ]
    ranked = [part for part in parts if is_ranked(part)]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        title=list_label([run.label for run in runs], 4),
        machines=list_label(list(dict.fromkeys(map(_summary, runs))), 4),
        statuses=statuses,
        failed=sum(statuses[status] for status in FAILED),
        caveats=[
            (timing, caveat) for timing, caveat in TIMING_CAVEATS.items() if any(g.timing == timing for g in groups)
        ],
        notes=[
            (printable(launch.path.parent.name), note)
            for run in runs
            for launch in run.launches
            for note in notes(launch)
        ][: tables.MOST_ROWS],
        failures=tables.outcomes(runs, FAILED),
        skips=tables.outcomes(runs, ("skipped",)),
        tie=f"{TIE:.0%}",
        advice=[table for table in map(tables.advice, parts[:_MOST_TABLES]) if table.rows],
        parts=[table for table in map(tables.parts, parts[:_MOST_TABLES]) if table.rows],
        winners=[tables.winners(part) for part in ranked[:_MOST_TABLES]],
        winners_left_out=len(ranked[_MOST_TABLES:]),
        plots={
            printable(benchmark, 60): [(plot, base64.b64encode(path.read_bytes()).decode()) for plot, path in members]
            for benchmark, members in group_by(drawn, lambda pair: pair[0].benchmark).items()
        },
        undrawn=undrawn,
        timings=[tables.timings(part) for part in parts[:_MOST_TABLES]],
        timings_left_out=len(parts[_MOST_TABLES:]),
        runs=[_details(run) for run in runs],
    )


def _summary(run: Run) -> str:
    ranks = run.launches[0].run.get("ranks")
    return f"{count_label(ranks, 'rank')} on {run.hardware}" if isinstance(ranks, int) else run.hardware


def _details(run: Run) -> Mapping[str, object]:
    first = run.launches[0]
    throttled = Counter(
        printable(reason, 60)
        for case in run.cases
        if isinstance(reasons := case.fields.get("throttle"), list)
        for reason in reasons
    )
    origin = {
        "started": printable(first.run.get("started") or ""),
        "command": launched_as(first.run),
        "pooled": count_label(len(run.launches), "launch") if len(run.launches) > 1 else "",
        "throttling": ", ".join(f"{reason} in {count_label(count, 'case')}" for reason, count in throttled.items()),
    }
    return {
        "label": run.label,
        "repeat": repeat_command(first),
        "facts": {name: text for name, text in origin.items() if text} | facts(first.run),
    }

"""The winners by size range as JSON, for a program that picks kernels. See docs/reports.md."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tilemark.suite.report.advice import advise
from tilemark.suite.report.study import Group
from tilemark.suite.report.winners import TIE, is_ranked, stretches

FORMAT = 1


def _span(values: Sequence[float]) -> list[float] | None:
    return [round(min(values), 4), round(max(values), 4)] if values else None


def _ranges(group: Group) -> Iterator[dict[str, Any]]:
    for advice in advise(group):
        yield dict(advice.layer) | {
            "tokens": [advice.tokens[0], advice.tokens[-1]],
            "winners": [{**choice._asdict(), "recipe_error": error} for choice, error in advice.winners.items()],
            "median_us": _span(advice.times_us),
            "baselines": [choice._asdict() for choice in advice.vendors],
            "speedup": _span(advice.speedups),
        }
    for stretch in stretches(group) if group.benchmark == "allreduce" and is_ranked(group) else ():
        yield {
            "size_bytes": [dict(stretch.positions[end]).get("size_bytes") for end in (0, -1)],
            "winners": [{"variant": name} for name in stretch.winners],
            "median_us": _span(stretch.times_us),
            "baselines": [{"variant": name} for name in dict.fromkeys(stretch.baselines)],
            "speedup": _span(stretch.speedups),
        }


def winners_json(groups: Sequence[Group]) -> str | None:
    """None if nothing can be ranked."""
    tables = [
        {
            "run": run,
            "hardware": part.hardware[run],
            "benchmark": part.benchmark,
            "ranks": part.ranks,
            "timing": part.timing,
            "caveat": part.caveat,
            **dict(part.setting),
            "ranges": found,
        }
        for group in groups
        for run, part in zip(group.runs, group.each_run(), strict=True)
        if (found := list(_ranges(part)))
    ]
    return json.dumps({"format": FORMAT, "tie": TIE, "tables": tables}, indent=1) + "\n" if tables else None

"""Show a verdict, and store it for scripts."""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import median

from rich import box
from rich.table import Table
from rich.text import Text

from tilemark.suite import terminal
from tilemark.suite.check.schedule import TESTS
from tilemark.suite.check.verdict import CANNOT_TELL, FAIL, PASS, Verdict
from tilemark.suite.records import writing_to
from tilemark.suite.records.cases import group_by
from tilemark.suite.records.labels import TIMING_CAVEATS, number_label, printable

FILE_NAME = "verdict.json"
_MOST_FINDINGS = 30
_LABELS = {FAIL: ("FAIL", "bold red"), CANNOT_TELL: ("CANNOT TELL", "bold yellow"), PASS: ("not repeated", "dim")}


def _table(verdict: Verdict) -> Table:
    table = Table("test", "kind", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("parts", "lowest", "median", "highest"):
        table.add_column(heading, justify="right")
    table.add_column("unit")
    table.add_column("GPU state at the lowest")
    timed = [(part, reading) for part, reading in verdict.readings.items() if reading.status == "ok"]
    for (test, kind), members in group_by(timed, lambda item: (item[0].test, item[0].kind)).items():
        readings = sorted((reading for _, reading in members), key=lambda reading: reading.rate)
        rates = (readings[0].rate, median(reading.rate for reading in readings), readings[-1].rate)
        table.add_row(
            test, Text(kind), str(len(members)), *map(number_label, rates), TESTS[test].unit, readings[0].detail
        )
    return table


def print_verdict(verdict: Verdict, timing: str) -> None:
    out = terminal.console()
    out.print("", _table(verdict), "")
    if timing in TIMING_CAVEATS:
        out.print(f"{timing}: {TIMING_CAVEATS[timing]}")
    for finding in verdict.findings[:_MOST_FINDINGS]:
        label, style = _LABELS[finding.outcome]
        out.print(printable(f"{label}: {finding.culprit.name}: {finding.text}"), style=style)
    if len(verdict.findings) > _MOST_FINDINGS:
        out.print(f"{len(verdict.findings) - _MOST_FINDINGS} more findings are in {FILE_NAME}")
    out.print(f"verdict: {verdict.outcome}", style="bold")


def store_verdict(verdict: Verdict, timing: str, folder: Path) -> None:
    record = {"verdict": verdict.outcome, "timing": timing, "findings": list(map(asdict, verdict.findings))}
    with writing_to(folder):
        (folder / FILE_NAME).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

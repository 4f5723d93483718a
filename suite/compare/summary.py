"""A comparison in words: for the terminal, and as Markdown for a pull request."""

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilemark.suite.compare import REGRESSIONS, Comparison, Finding
from tilemark.suite.records.labels import TIMING_CAVEATS, axes_label, count_label, number_label, printable

_MOST_ROWS = 40
_QUIET = ("same", "not timed", "added")
_COLUMNS = ("Verdict", "Case", "Old µs", "New µs", "New/old", "Interval")
_COLOURS = dict.fromkeys((*REGRESSIONS, "still wrong"), "bold red") | {"faster": "green", "fixed": "green"}


def headline(comparison: Comparison) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in comparison.counts.items())
    return f"{'Regression' if comparison.regressed else 'No regression found'}: {counts}"


def remarks(comparison: Comparison) -> list[str]:
    old, new = comparison.old, comparison.new
    found = [TIMING_CAVEATS[timing] for timing in sorted(old.timings | new.timings) if timing in TIMING_CAVEATS]
    found += [*old.notes, *new.notes][:10]
    found.append(
        f"A change counts from {comparison.min_effect * 100:g}%. Intervals hold for all cases at once, and rest on "
        f"{count_label(len(old.paths), 'old launch')} and {count_label(len(new.paths), 'new launch')}."
    )
    if comparison.counts["unclear"]:
        found.append("More launches on each side would settle the unclear cases.")
    return found


def _is_notable(finding: Finding, min_effect: float) -> bool:
    if finding.verdict == "unclear" and finding.change:
        return max(finding.change.ratio, 1 / finding.change.ratio) >= 1 + min_effect
    return finding.verdict not in _QUIET


def _rows(comparison: Comparison, everything: bool) -> tuple[list[list[str]], str]:
    """The cases to list, and a sentence on those left out."""
    findings = comparison.findings
    if not everything:
        findings = [finding for finding in findings if _is_notable(finding, comparison.min_effect)][:_MOST_ROWS]
    rest = len(comparison.findings) - len(findings)
    return [
        _row(finding) for finding in findings
    ], f"--all lists the other {count_label(rest, 'case')}." if rest else ""


def _row(finding: Finding) -> list[str]:
    case = printable(f"{finding.benchmark} {finding.variant}: {axes_label(finding.axes)}", 200)
    change = finding.change
    if change is None:
        return [finding.verdict, f"{case} ({finding.detail})" if finding.detail else case, "", "", "", ""]
    times = number_label(change.old_us), number_label(change.new_us)
    ratio = f"{change.ratio:.3f}" if change.ratio >= 0.1 else number_label(change.ratio)
    return [finding.verdict, case, *times, ratio, f"{number_label(change.low)} to {number_label(change.high)}"]


def _differences(comparison: Comparison) -> list[list[str]]:
    return [[name, *(text or "none" for text in texts)] for name, texts in comparison.differences.items()]


def print_summary(comparison: Comparison, console: Console, everything: bool = False) -> None:
    def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]], prose: Sequence[int]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index, name in enumerate(columns):
            table.add_column(
                name, overflow="fold", no_wrap=index not in prose, justify="right" if index > max(prose) else "left"
            )
        for first, *others in rows:
            table.add_row(Text(first, _COLOURS.get(first, "")), *map(Text, others))
        console.print(table)

    if comparison.differences:
        print_table(("What differs", "Old", "New"), _differences(comparison), prose=(0, 1, 2))
    else:
        console.print("The machines do not differ in anything that was recorded.\n")
    rows, rest = _rows(comparison, everything)
    if rows:
        print_table(_COLUMNS, rows, prose=(1,))
    for remark in filter(None, (rest, *remarks(comparison))):
        console.print(Text(remark), soft_wrap=True)
    console.print(Text(headline(comparison), "bold red" if comparison.regressed else "bold green"), soft_wrap=True)


def markdown(comparison: Comparison, everything: bool = False) -> str:
    parts = [
        f"### {headline(comparison)}",
        f"Old: {_literal(comparison.old.label)}. New: {_literal(comparison.new.label)}.",
    ]
    if comparison.differences:
        rows = [[_literal(text) for text in row] for row in _differences(comparison)]
        parts.append(_markdown_table(("What differs", "Old", "New"), "---|---|---", rows))
    else:
        parts.append("The machines do not differ in anything that was recorded.")
    rows, rest = _rows(comparison, everything)
    if rows:
        rows = [
            [f"**{name}**" if name in REGRESSIONS else name, _literal(case), *others] for name, case, *others in rows
        ]
        parts.append(_markdown_table(_COLUMNS, "---|---|--:|--:|--:|--:", rows))
    quoted = {*comparison.old.notes, *comparison.new.notes}
    said = [_literal(remark) if remark in quoted else remark for remark in (rest, *remarks(comparison)) if remark]
    return "\n\n".join([*parts, "\n".join(f"- {remark}" for remark in said)]) + "\n"


def _markdown_table(columns: Sequence[str], rule: str, rows: Sequence[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (columns, *rows))
    return "\n".join((head, f"|{rule}|", *body))


def _literal(text: str) -> str:
    """A code span, in which nothing becomes a link, a mention or markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

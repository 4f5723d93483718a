"""The page's tables, as plain text in cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import TIMES, axes_label, list_label, number_label, printable
from tilemark.suite.report.advice import Choice, advise
from tilemark.suite.report.plots.styles import in_legend_order, style_of
from tilemark.suite.report.study import Group, Run, fastest, problems
from tilemark.suite.report.winners import TIE, is_ranked, leaders, stretches

MOST_ROWS = 200
_MOST_COLUMNS = 40


@dataclass(frozen=True)
class Cell:
    """`kind` is a class in the page's style sheet. `chips` are variants, with their colours."""

    text: str = ""
    kind: str = ""
    chips: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Table:
    title: str
    subtitle: str
    caveat: str
    columns: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    left_out: int


def outcomes(runs: Sequence[Run], wanted: Sequence[str]) -> Table:
    """The cases with one of the `wanted` statuses. Those of a benchmark that give the same reason share a row."""
    found = [replace(case, run=run.label) for run in runs for case in run.cases if case.status in wanted]
    found.sort(key=lambda case: wanted.index(case.status))
    alike = group_by(found, lambda case: (case.run, case.status, case.benchmark, str(case.fields.get("reason") or "")))
    first = 0 if len(runs) > 1 else 1
    rows = [
        [
            Cell(label),
            Cell(status, status),
            Cell(printable(benchmark, 60)),
            Cell(printable(list_label(list(dict.fromkeys(case.variant for case in cases)), 24)), "name"),
            Cell(printable(reason), "prose"),
            Cell(_places(cases), "prose muted"),
        ][first:]
        for (label, status, benchmark, reason), cases in list(alike.items())[:MOST_ROWS]
    ]
    columns = [Cell(name) for name in ("Run", "Status", "Benchmark", "Variants", "Reason", "Problems")[first:]]
    return Table("", "", "", columns, rows, len(alike) - len(rows))


def _places(cases: Sequence[Case]) -> str:
    first, *others = dict.fromkeys(case.axes for case in cases)
    return axes_label(first) + (f" and {len(others):,} more" if others else "")


def _span(values: Sequence[str]) -> str:
    return " to ".join(dict.fromkeys(values))


def _speedup_cell(speedups: Sequence[float]) -> Cell:
    ratios = (min(speedups), max(speedups)) if speedups else ()
    verdict = "ahead" if ratios and ratios[0] > 1 + TIE else "behind" if ratios and ratios[1] < 1 - TIE else ""
    return Cell(_span(["tie" if ratio == 1 else f"{ratio:.2f}{TIMES}" for ratio in ratios]), f"number {verdict}")


def _table(group: Group, columns: Sequence[Cell], rows: Sequence[Sequence[Cell]], total: int) -> Table:
    return Table(printable(group.benchmark, 60), group.describe(), group.caveat, columns, rows, total - len(rows))


def _choice_label(choice: Choice) -> str:
    return printable(choice.variant if choice.recipe == choice.variant else " ".join(choice), 80)


def advice(group: Group) -> Table:
    colours = {case.variant: style_of(case).colour for case in group.timed}
    found = list(advise(group))
    rows = [
        [
            Cell(axes_label(tuple(axis for axis in item.layer if axis[0] not in ("n", "k")))),
            Cell(_span([f"{item.tokens[end]:,}" for end in (0, -1)]), "number"),
            Cell(
                "tie: " * (len(item.winners) > 1),
                chips=tuple(
                    (_choice_label(choice) + ("" if error is None else f" ({error:.1%})"), colours[choice.variant])
                    for choice, error in item.winners.items()
                ),
            ),
            Cell(_span([number_label(item.times_us[end]) for end in (0, -1)]), "number"),
            Cell(list_label(list(map(_choice_label, item.vendors)), 3), "name"),
            _speedup_cell(item.speedups),
        ]
        for item in found[:MOST_ROWS]
    ]
    columns = [
        Cell("Layer"),
        Cell("Tokens", "number"),
        Cell("Recipe and algorithm (error)"),
        Cell("Time (µs)", "number"),
        Cell("Vendors' fastest path"),
        Cell("Against it", "number"),
    ]
    return _table(group, columns, rows, len(found))


def parts(group: Group) -> Table:
    """A tensor-parallel layer's time beside those of its two halves, each timed alone."""
    found = [case for case in group.timed if case.number("gemm_us") > 0 and case.number("allreduce_us") > 0]
    rows = [
        [
            Cell(axes_label(group.position(case))),
            Cell(printable(case.variant, 60), "name"),
            *(Cell(number_label(case.number(name)), "number") for name in ("median_us", "gemm_us", "allreduce_us")),
            Cell(f"{share:.0%}" if isinstance(share := case.fields.get("hidden_share"), float) else "", "number"),
        ]
        for case in found[:MOST_ROWS]
    ]
    figures = ("Layer (µs)", "GEMM alone", "Allreduce alone", "Of which hidden")
    return _table(
        group, [Cell("Problem"), Cell("Variant"), *(Cell(name, "number") for name in figures)], rows, len(found)
    )


def winners(group: Group) -> Table:
    colours = {case.variant: style_of(case).colour for case in {case.variant: case for case in group.cases}.values()}
    found = stretches(group)
    rows = []
    for stretch in found[:MOST_ROWS]:
        rows.append(
            [
                Cell(_span([axes_label(stretch.positions[end]) for end in (0, -1)])),
                Cell(chips=tuple((printable(name, 60), colours[name]) for name in stretch.winners)),
                Cell(_span([number_label(stretch.times_us[end]) for end in (0, -1)]), "number"),
                Cell(printable(list_label(list(dict.fromkeys(stretch.baselines)), 3)), "name"),
                _speedup_cell(stretch.speedups),
            ]
        )
    columns = [
        Cell("Sizes" if group.benchmark == "allreduce" else "Problem"),
        Cell("Fastest, with ties"),
        Cell("Time (µs)", "number"),
        Cell("Best baseline"),
        Cell("Our best against it", "number"),
    ]
    return _table(group, columns, rows, len(found))


def timings(group: Group) -> Table:
    """Every median of one run's group, shaded by how far it is behind the fastest in its row."""
    examples = in_legend_order({case.variant: case for case in group.cases if case.status != "skipped"}.values())
    variants = [case.variant for case in examples][:_MOST_COLUMNS]
    found, ranked = problems(group), is_ranked(group)
    rows = [
        [Cell(axes_label(position)), *_timing_cells(rivals, variants, ranked)]
        for position, rivals in list(found.items())[:MOST_ROWS]
    ]
    columns = [
        Cell("Median (µs)"),
        *(Cell(printable(name, 60).replace("_", "_\N{ZERO WIDTH SPACE}"), "number") for name in variants),
    ]
    return _table(group, columns, rows, len(found))


def _timing_cells(rivals: Sequence[Case], variants: Sequence[str], ranked: bool) -> Iterator[Cell]:
    by_variant, best, leading = {case.variant: case for case in rivals}, fastest(rivals), leaders(rivals)
    for variant in variants:
        case = by_variant.get(variant)
        if case is None:
            yield Cell()
        elif not case.median_us or best is None:
            status = printable(case.status, 20)
            yield Cell(status, f"number {status if status in ('wrong', 'error') else 'muted'}")
        else:
            behind = min(3, 1 + int(2 * math.log2(case.median_us / best.median_us)))
            shade = "" if not ranked else "behind0" if variant in leading else f"behind{behind}"
            yield Cell(number_label(case.median_us), f"number {shade}")

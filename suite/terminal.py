"""What rank 0 prints: the machine, progress, and tables of the results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilemark.suite.benchmarks.table import BENCHMARKS, Benchmark
from tilemark.suite.records import Row, axes
from tilemark.suite.records.cases import FAILED, group_by
from tilemark.suite.records.labels import TIMING_CAVEATS, axes_label, count_label, list_label, number_label, printable

_BAR_WIDTH = 20
_LOG_WIDTH = 120


def console() -> Console:
    """A launcher's pipe or pseudo-terminal has no width of its own."""
    plain = Console(markup=False, highlight=False, soft_wrap=True)
    plain.width = max(plain.width, _LOG_WIDTH)
    return plain


def print_header(run: Row) -> None:
    devices = run["devices"]
    hardware = ", ".join(dict.fromkeys(device["name"] for device in devices))
    gpus, hosts = {device["uuid"] for device in devices if "uuid" in device}, {device["host"] for device in devices}
    cards = f"{count_label(len(gpus), 'GPU')}, " if gpus else ""
    out = console()
    out.print(f"tilemark: {count_label(run['ranks'], 'rank')}, {cards}{count_label(len(hosts), 'host')}: {hardware}")


@contextmanager
def progress(total: int, shown: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function to call after each problem, which prints a line.

    A moving bar would spoil logs: Open MPI gives every rank a terminal, wherever the output goes.
    """
    counter = count(1)

    def advance(finished: str) -> None:
        done = next(counter)
        if shown:
            print(f"[{'#' * (_BAR_WIDTH * done // total):<{_BAR_WIDTH}}] {done}/{total} {finished}", flush=True)

    yield advance


def _fastest(rows: Sequence[Row], baseline: bool) -> Row | None:
    timed = [row for row in rows if row["status"] == "ok" and row["baseline"] == baseline]
    return min(timed, key=lambda row: row["median_us"], default=None)


def _cell(row: Row | None, best: bool) -> Text:
    if row is None or row["status"] == "skipped":
        return Text("-", style="dim")
    if row["status"] != "ok":
        return Text(row["status"].upper(), style="bold red")
    return Text(number_label(row["median_us"]), style="bold green" if best else "")


def _summary(benchmark: Benchmark, rows: Sequence[Row]) -> tuple[str, str]:
    """Our best rate in one column, and its lead over the best baseline of the same timing kind."""
    ours = _fastest(rows, baseline=False)
    if ours is None:
        return "", ""
    theirs = _fastest([row for row in rows if row["timing"] == ours["timing"]], baseline=True)
    rate = ours.get(benchmark.rate[0])
    return "" if rate is None else number_label(
        rate
    ), f"{theirs['median_us'] / ours['median_us']:.2f}x" if theirs else ""


def _table(benchmark: Benchmark, title: str, columns: dict[str, list[Row]]) -> Table:
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("median us", no_wrap=True, min_width=min(len(title), 20))
    for heading in columns:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    shown = [row for rows in columns.values() for row in rows if row["status"] != "skipped"]
    for variant, (first, *_) in sorted(
        group_by(shown, lambda row: row["variant"]).items(), key=lambda x: x[1][0]["baseline"]
    ):
        cases = [next((row for row in rows if row["variant"] == variant), None) for rows in columns.values()]
        cells = [_cell(case, case is _fastest(rows, False)) for case, rows in zip(cases, columns.values(), strict=True)]
        table.add_row(Text(variant + " *" * first["baseline"]), *cells)
    rates, leads = zip(*(_summary(benchmark, rows) for rows in columns.values()), strict=True)
    table.add_section()
    details = [benchmark.details(ours) if (ours := _fastest(rows, False)) else {} for rows in columns.values()]
    for label in dict.fromkeys(label for lines in details for label in lines):
        table.add_row(label, *(lines.get(label, "") for lines in details))
    for label, figures in ((f"our best, {benchmark.rate[1]}", rates), ("over best baseline *", leads)):
        if any(figures):
            table.add_row(label, *figures, style="bold")
    return table


def _tables(name: str, rows: Sequence[Row], width: int) -> Iterator[Table]:
    benchmark = BENCHMARKS[name]
    for group, members in group_by(rows, lambda row: tuple(x for x in axes(row) if x[0] in benchmark.group)).items():
        columns = list(group_by(members, benchmark.column).items())
        across = max(1, (width - 26) // (3 + max(8, *(len(heading) for heading, _ in columns))))
        for first in range(0, len(columns), across):
            table = _table(benchmark, f"{name}: {axes_label(group)}", dict(columns[first : first + across]))
            if table.row_count:
                yield table


def print_results(rows: Sequence[Row]) -> None:
    out = console()
    for name, members in group_by(rows, lambda row: row["benchmark"]).items():
        for table in _tables(name, members, out.width):
            out.print()
            out.print(table)
    out.print()
    skipped = [row for row in rows if row["status"] == "skipped"]
    for reason, members in group_by(skipped, lambda row: row["reason"]).items():
        out.print(
            f"skipped {list_label(list(dict.fromkeys(row['variant'] for row in members)), 6)}: {reason}", style="dim"
        )
    failed = [row for row in rows if row["status"] in FAILED]
    for row in failed:
        case = f"{row['benchmark']} {row['variant']}, {axes_label(axes(row))}"
        out.print(f"{row['status'].upper()} {case}: {printable(row['reason'])}", style="red")
    for timing in dict.fromkeys(row["timing"] for row in rows if row["timing"] in TIMING_CAVEATS):
        out.print(f"{timing}: {TIMING_CAVEATS[timing]}")
    out.print(
        f"{len(rows) - len(skipped) - len(failed)} right, {len(failed)} failed, {len(skipped)} skipped", style="bold"
    )

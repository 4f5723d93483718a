"""The commands that work on stored results. They need no MPI library, GPU or Triton.

Each imports what it needs when it runs, so that `tilemark --help` stays quick.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TextIO

import typer

from tilemark.suite.errors import Status, UsageError

_RESULTS_HELP = "A run's folder, a folder of runs, or a quoted wildcard pattern."


class ExportFormat(StrEnum):
    CSV = "csv"
    NCCL_TESTS = "nccl-tests"
    WINNERS = "winners"


def report(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help=f"{_RESULTS_HELP} Several are overlaid.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="DIR, or ./report for several")
    ] = None,
    max_plots: Annotated[
        int | None, typer.Option(min=0, help="Draw at most this many plots.", show_default="24")
    ] = None,
) -> None:
    """Write the plots and a one-page HTML report."""
    from tilemark.suite.report import MAX_PLOTS, write_report

    if out is None:
        alone = len(directories) == 1 and directories[0].exists()
        out = Path("report") if not alone else directories[0] if directories[0].is_dir() else directories[0].parent
    for path in write_report(directories, out, MAX_PLOTS if max_plots is None else max_plots):
        if path.suffix != ".svg":
            typer.echo(path)


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help=_RESULTS_HELP)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, for the runs to be judged.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write compare.md and a plot here.")] = None,
    min_effect: Annotated[
        float | None,
        typer.Option(min=0.1, max=1000, metavar="PERCENT", help="The smallest change that counts.", show_default="5"),
    ] = None,
    launch_noise: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            max=100,
            metavar="PERCENT",
            help="How much a median is assumed to vary between launches.",
            show_default="1.5",
        ),
    ] = None,
    against_log: Annotated[bool, typer.Option("--against-log", help="Set an imported log against a run.")] = False,
    variant: Annotated[
        str | None, typer.Option(help="With --against-log, the run's variant to use.", show_default="the log's own")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every case.")] = False,
) -> None:
    """Judge NEW against OLD. The status is 1 if any case is slower, missing or newly wrong."""
    from rich.console import Console

    from tilemark.suite.compare import compare_sides
    from tilemark.suite.compare.sides import read_side
    from tilemark.suite.compare.statistics import LAUNCH_NOISE, MIN_EFFECT
    from tilemark.suite.compare.summary import markdown, print_summary
    from tilemark.suite.records import writing_to

    comparison = compare_sides(
        read_side(old),
        read_side(new),
        min_effect=MIN_EFFECT if min_effect is None else min_effect / 100,
        launch_noise=LAUNCH_NOISE if launch_noise is None else launch_noise / 100,
        against_log=against_log,
        variant=variant,
    )
    with _output(None) as file:
        print_summary(comparison, Console(file=file, width=None if file.isatty() else 160, highlight=False), everything)
    if out is not None:
        from tilemark.suite.compare.plot import draw_comparison
        from tilemark.suite.report.plots.canvas import save

        with writing_to(out):
            out.mkdir(parents=True, exist_ok=True)
            (out / "compare.md").write_text(markdown(comparison, everything), encoding="utf-8")
            if any(finding.change for finding in comparison.findings):
                save(lambda: draw_comparison(comparison), out / "compare")
    raise typer.Exit(Status.FAILED if comparison.regressed else Status.PASSED)


def import_log(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="Output of nccl-tests, rccl-tests or osu_allreduce.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to store it. Several runs get a folder each.")],
    ranks: Annotated[
        int | None, typer.Option(min=1, max=1 << 20, help="The rank count, where the log does not tell.")
    ] = None,
    variant: Annotated[
        str | None, typer.Option(help="The name to store it under.", show_default="the library's")
    ] = None,
) -> None:
    """Store another tool's allreduce log as results. The status is 1 if it holds a wrong result."""
    from tilemark.suite.exchange.importing import describe, read_log, store_runs
    from tilemark.suite.records.labels import printable

    runs = read_log(log, ranks)
    folders = iter(store_runs(runs, log, out, variant))
    for run in runs:
        if run.cases:
            typer.echo(f"{next(folders)}: {describe(run)}")
        for note in run.notes:
            typer.echo(printable(f"{log}, {note}", 400), err=True)
    wrong = any(case["status"] == "wrong" for run in runs for case in run.cases)
    raise typer.Exit(Status.FAILED if wrong else Status.PASSED)


def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help=_RESULTS_HELP)],
    form: Annotated[
        ExportFormat, typer.Option("--format", help="Every case, one variant's allreduce table, or the winners.")
    ] = ExportFormat.CSV,
    variant: Annotated[str | None, typer.Option(help="For nccl-tests: which variant, if there are several.")] = None,
    memory: Annotated[str | None, typer.Option(help="For nccl-tests: symmetric or ordinary, if both ran.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file to write.", show_default="standard output")
    ] = None,
) -> None:
    """Write results as CSV or as the table that nccl-tests prints, or their winners by size range as JSON."""
    from tilemark.suite.exchange.exporting import nccl_tests_text, survey, write_csv
    from tilemark.suite.records import find_results
    from tilemark.suite.records.cases import read_cases
    from tilemark.suite.records.machine import notes

    paths = find_results(directory)
    if form is ExportFormat.NCCL_TESTS:
        runs = [read_cases(path) for path in paths]
        text, remarks = nccl_tests_text(runs, variant, memory), list(map(notes, runs))
        with _output(out) as file:
            file.write(text)
    elif variant or memory:
        raise UsageError("--variant and --memory go with --format nccl-tests; the other formats take every case")
    elif form is ExportFormat.WINNERS:
        from tilemark.suite.report.study import read_runs, sort_into_groups
        from tilemark.suite.report.winners_file import winners_json

        pooled = read_runs([directory])
        launches = [launch for run in pooled for launch in run.launches]
        paths, remarks = [launch.path for launch in launches], list(map(notes, launches))
        if (winners := winners_json(sort_into_groups(pooled))) is None:
            raise UsageError("no winners: that takes rivals timed on allreduce sizes or on a --model, and not emulated")
        with _output(out) as file:
            file.write(winners)
    else:
        headers, columns = survey(paths)
        remarks = list(map(notes, headers))
        with _output(out) as file:
            write_csv(headers, columns, file)
    for path, found in zip(paths, remarks, strict=True):
        for note in found:
            typer.echo(f"{path}: {note}", err=True)


@contextmanager
def _output(path: Path | None) -> Iterator[TextIO]:
    """A new file, or standard output, in UTF-8 whatever the locale."""
    from tilemark.suite.records import writing_to

    if path is None:
        stream = typer.get_text_stream("stdout", encoding="utf-8")
        yield stream
        stream.flush()
        return
    with writing_to(path), path.open("x", encoding="utf-8", newline="") as file:
        yield file

"""From a command's plan to its results, report and exit status."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NoReturn

import typer
from rich.table import Table

from tilemark.suite import terminal
from tilemark.suite.job import Job, open_job
from tilemark.suite.measuring.settings import Settings
from tilemark.suite.plan import Plan, built_in_plan
from tilemark.suite.runner import ending_the_job_on_error, narrowed, run_plan


def execute(
    plan: Plan | str,
    out: Path | None,
    backend: str,
    timeout_s: float,
    first: Callable[[Job], None] | None = None,
    only: tuple[str, ...] = (),
) -> NoReturn:
    """Run a plan, or the built-in one of that name. `first` runs once the ranks have joined.

    `only` narrows the plan to some variants.
    """
    settings = (built_in_plan(plan, on_gpu=True) if isinstance(plan, str) else plan).settings
    with open_job(settings, backend, timeout_s) as job, ending_the_job_on_error(job):
        if isinstance(plan, str):
            plan = built_in_plan(plan, on_gpu=bool(job.device.capability))
            job.settings = plan.settings
        folder: Path = job.team.comm.bcast(out or Path("tilemark-results", f"{datetime.now():%Y%m%d-%H%M%S}"))
        if first is not None:
            first(job)
        status, rows = run_plan(job, narrowed(plan, job, only) if only else plan, folder)
        # The launcher ends the job as soon as any rank fails, so the others wait here for the report.
        if job.team.rank == 0:
            from tilemark.suite.report import write_report

            terminal.print_results(rows)
            job.enter_phase("writing the report")
            write_report([folder], folder)
            print(f"results, plots and report.html: {folder}", flush=True)
        job.team.comm.Barrier()
    raise typer.Exit(status)


def show(tables: Callable[[Job], Sequence[Table]], settings: Settings, backend: str, timeout_s: float) -> None:
    """Make tables on every rank, and print them on the first."""
    with open_job(settings, backend, timeout_s) as job, ending_the_job_on_error(job):
        for table in tables(job):
            if job.team.rank == 0:
                terminal.console().print(table, "")

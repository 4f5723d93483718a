"""From a command's plan to its results, report and exit status."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import typer
from rich.table import Table

from tilemark.suite import terminal
from tilemark.suite.errors import Status, UsageError
from tilemark.suite.folder import Destination, Folder, choose_destination, open_folder
from tilemark.suite.job import Job, StoppedError, open_job
from tilemark.suite.launch.roll_call import launched, on_first_rank
from tilemark.suite.launch.watchdog import Ending, Watchdog
from tilemark.suite.measuring.settings import Settings
from tilemark.suite.plan import Plan, built_in_plan
from tilemark.suite.records import Row
from tilemark.suite.runner import list_problems, narrowed, rows_cut_short, run_problems


@dataclass(frozen=True)
class Joined:
    """What a measuring command works with, once its ranks have joined."""

    job: Job
    watchdog: Watchdog
    destination: Destination

    @contextmanager
    def recording(self, plan: Plan | Row) -> Iterator[Folder]:
        """Collective. Open a folder that also gets the case in hand if the job fails, and a report if it does not."""
        job, path = self.job, self.destination.path

        def store_open_case(ending: Ending) -> None:
            folder.store(rows_cut_short(job.open_rows, ending.phase, ending.message.splitlines()[0]))

        job.activity.enter("opening the results", slow=True)
        with open_folder(job, self.destination, plan) as folder:
            self.watchdog.on_failure = store_open_case
            # An error must end the job while the file is still open.
            with self.watchdog.aborting_on_error(StoppedError, UsageError):
                yield folder
        job.activity.case = "no case"
        job.activity.enter("writing the report", slow=True)

        def report() -> None:
            from tilemark.suite.report import write_report

            write_report([path], path)
            print(f"results, plots and report.html: {path}", flush=True)

        # The launcher ends the job as soon as any rank fails, so the others wait for the report.
        on_first_rank(job.team.comm, report)


def conduct(
    work: Callable[[Joined], Status],
    settings: Settings,
    out: Path | None,
    resume: bool,
    backend: str,
    timeout_s: float,
    plan_text: str = "",
) -> NoReturn:
    """Check the launch, join the ranks, and exit with the status of their work."""
    with launched(timeout_s, plan_text) as (comm, watchdog):
        destination = on_first_rank(comm, lambda: choose_destination(out, resume))
        with open_job(settings, backend, timeout_s, watchdog.activity) as job:
            try:
                status = work(Joined(job, watchdog, destination))
            except StoppedError as signal:
                # No report is drawn, since whoever sent the signal will not wait for long.
                status = Status.CUT_SHORT
                if comm.rank == 0:
                    kept = (
                        f"Finished rows are kept: `--out {shlex.quote(str(destination.path))} --resume` runs the rest"
                    )
                    print(f"tilemark: stopped by {signal} at {job.case}. {kept}", file=sys.stderr, flush=True)
    raise typer.Exit(status)


def execute(
    plan: Plan | str,
    out: Path | None,
    backend: str,
    timeout_s: float,
    first: Callable[[Job], None] | None = None,
    only: tuple[str, ...] = (),
    resume: bool = False,
) -> NoReturn:
    """Run a plan, or the built-in one of that name. `first` runs once the ranks have joined.

    `only` narrows the plan to some variants.
    """
    stated = built_in_plan(plan, on_gpu=True) if isinstance(plan, str) else plan

    def work(joined: Joined) -> Status:
        job = joined.job
        chosen = built_in_plan(plan, on_gpu=bool(job.device.capability)) if isinstance(plan, str) else plan
        job.settings = chosen.settings
        chosen = narrowed(chosen, job, only) if only else chosen
        problems = list_problems(job, chosen)
        if first is not None:
            first(job)
        with joined.recording(chosen) as folder:
            status = run_problems(job, problems, folder)
            job.activity.enter("printing the results", slow=True)
            if job.team.rank == 0:
                terminal.print_results(folder.rows)
        return status

    conduct(work, stated.settings, out, resume, backend, timeout_s, stated.as_toml())


def show(tables: Callable[[Job], Sequence[Table]], settings: Settings, backend: str, timeout_s: float) -> None:
    """Make tables on every rank, and print them on the first."""
    with launched(timeout_s) as (_, watchdog), open_job(settings, backend, timeout_s, watchdog.activity) as job:
        for table in tables(job):
            if job.team.rank == 0:
                terminal.console().print(table, "")

"""A run's folder: refuse one that cannot take the results, store rows as they come, and take up a run cut short."""

import fcntl
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tilemark.suite import terminal
from tilemark.suite.errors import UsageError
from tilemark.suite.job import Job
from tilemark.suite.launch.caches import require_writable
from tilemark.suite.launch.roll_call import on_first_rank
from tilemark.suite.machine import describe_machine
from tilemark.suite.plan import Plan, read_plan
from tilemark.suite.records import FILE_NAME, ResultsWriter, Row, read_results, writing_to
from tilemark.suite.records.labels import count_label, printable

# The first line of the results must be true of every row. CPU binding and Slurm's job id may change between launches.
_SAME_TO_RESUME = {
    "plan": ("plan",),
    "machine": ("ranks", "timing", "devices"),
    "software": ("tilemark", "versions", "environment"),
}
_MAY_CHANGE = ("cpus", "SLURM_", "CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Destination:
    path: Path
    resume: bool = False


def choose_destination(out: Path | None, resume: bool) -> Destination:
    """Refuse what can be seen before the ranks have started their GPUs."""
    if out is None and resume:
        raise UsageError("--resume needs --out, the folder of the run to take up")
    path = out or Path("tilemark-results", f"{datetime.now():%Y%m%d-%H%M%S}")
    require_writable(path)
    if (path / FILE_NAME).exists() and not resume:
        raise UsageError(f"{path} already holds results; choose another --out, or add --resume to run what is missing")
    return Destination(path, resume)


def _differences(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            if not key.startswith(_MAY_CHANGE):
                yield from _differences(f"{name}.{key}", before.get(key), now.get(key))
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(f"{name}[{index}]", *pair)
    elif before != now:
        yield f"{name} was {printable(json.dumps(before), 120)} and is now {printable(json.dumps(now), 120)}"


def require_same_run(stored: Row, run: Row, path: Path) -> None:
    run = json.loads(json.dumps(run))
    for what, names in _SAME_TO_RESUME.items():
        for name in names:
            if difference := next(_differences(name, stored.get(name), run[name]), None):
                raise UsageError(f"cannot resume {path} with a different {what}: {difference}. Choose another --out")


@dataclass
class Folder:
    """Rank 0 alone has a writer and keeps `rows`, the first of them those that an earlier launch left."""

    rows: list[Row] = field(default_factory=list)
    writer: ResultsWriter | None = None

    def store(self, rows: Sequence[Row]) -> None:
        if self.writer is not None:
            for row in rows:
                self.writer.append(row)
            self.rows += rows


def _keep_plan(path: Path, plan: Plan) -> None:
    """The file may be the user's own, with comments in it."""
    if not path.exists():
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(plan.as_toml(), encoding="utf-8")
    elif read_plan(path) != plan:
        raise UsageError(f"{path} is another plan, and would be overwritten; choose another --out")


def _lock(path: Path, stack: ExitStack) -> None:
    with writing_to(path):
        file = stack.enter_context(path.open("ab"))
    # Some parallel file systems are mounted without locks.
    with suppress(OSError):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another job is writing to {path.parent}") from None


@contextmanager
def open_folder(job: Job, destination: Destination, plan: Plan | Row) -> Iterator[Folder]:
    """Collective. `plan` may be just the settings of a command that has no plan file."""
    run = {
        "tilemark": version("tilemark"),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": ["tilemark", *sys.argv[1:]],
        "plan": plan.as_dict() if isinstance(plan, Plan) else plan,
        **describe_machine(job),
    }
    folder, path = Folder(), destination.path

    def begin() -> None:
        if destination.resume and (path / FILE_NAME).exists():
            _lock(path / FILE_NAME, stack)
            earlier = read_results(path)
            require_same_run(earlier.run, run, path)
            folder.rows, folder.writer = list(earlier.cases), stack.enter_context(ResultsWriter(path, earlier))
            print(f"tilemark: resuming {path}, which holds {count_label(len(folder.rows), 'row')}", flush=True)
        else:
            if isinstance(plan, Plan):
                _keep_plan(path / "plan.toml", plan)
            folder.writer = stack.enter_context(ResultsWriter(path, run))
            _lock(path / FILE_NAME, stack)
        terminal.print_header(run)

    with ExitStack() as stack:
        on_first_rank(job.team.comm, begin)
        yield folder

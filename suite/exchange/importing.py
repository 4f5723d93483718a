"""Another tool's log, stored as results."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from tilemark.suite.errors import UsageError
from tilemark.suite.exchange.logged import Lines, LoggedRun
from tilemark.suite.exchange.nccl_log import read_nccl_runs
from tilemark.suite.exchange.osu_log import read_osu_runs
from tilemark.suite.records import FILE_NAME, ResultsWriter, open_lines
from tilemark.suite.records.labels import count_label, printable, size_label

MAX_LOG_BYTES = 64 << 20
MAX_LOG_LINES = 500_000
MAX_RUNS = 1000
_LONGEST_TABLE_LINE = 1000
_MOST_REASONS = 5
_LIBRARIES = ("nccl", "rccl", "xccl", "mpi", "nvshmem", "torch_one_shot", "torch_two_shot")

# What launchers and log collectors put before a line: a timestamp, then `[1,0]<stdout>:`, `[0] ` or `0: `.
_PREFIX = re.compile(r"\s*(\d{4}-\d\d-\d\dT[\d:.]+Z )?(\[[\w.@-]+,\d+\]<std(out|err)>:|\[\d+\] |\d+: )?")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def read_log(path: Path, ranks: int | None = None) -> list[LoggedRun]:
    """Every run in the log, in order, those without cases included. At least one has cases."""
    with open_lines(path, MAX_LOG_BYTES) as numbered:
        raw = list(islice(numbered, MAX_LOG_LINES + 1))
    if len(raw) > MAX_LOG_LINES:
        raise UsageError(f"{path} is longer than the limit of {MAX_LOG_LINES:,} lines")
    lines: Lines = [(number, text) for number, line in raw if (text := _bare(line))]
    runs = sorted((*read_nccl_runs(lines, ranks), *read_osu_runs(lines, ranks)), key=lambda run: run.line)
    filled = [run for run in runs if run.cases]
    if not filled:
        reasons = [printable(note, 300) for run in runs for note in run.notes][:_MOST_REASONS]
        nothing = "it has no nccl-tests or rccl-tests table, and no OSU title line" if lines else "it is empty"
        raise UsageError(f"{path} holds no allreduce rows: " + ("; ".join(reasons) or nothing))
    if len(filled) > MAX_RUNS:
        raise UsageError(f"{path} holds {len(filled):,} runs, and the limit is {MAX_RUNS:,}; split it")
    for run in filled:
        where = f"{path}, line {run.line}"
        if run.ranks is None and ranks is None:
            raise UsageError(f"{where}: the log does not tell how many ranks ran; give --ranks")
        if run.ranks is None:
            raise UsageError(f"{where}: the bandwidths are not those of an allreduce on --ranks {ranks}")
    if ranks and all(run.ranks != ranks for run in filled):
        raise UsageError(f"{path} shows {count_label(filled[0].ranks or 0, 'rank')}, not --ranks {ranks}")
    return runs


def _bare(line: str) -> str:
    spaced = " ".join(_COLOUR.sub("", line[:_LONGEST_TABLE_LINE]).split()) + " "
    return _PREFIX.sub("", spaced, count=1).strip()


def store_runs(runs: Sequence[LoggedRun], log: Path, out: Path, variant: str | None = None) -> list[Path]:
    """Write the runs that have cases, one into `out` or several into numbered folders in it, and return the folders."""
    filled = [replace(run, variant=variant or run.variant) for run in runs if run.cases]
    if (out / FILE_NAME).exists() or any(out.glob(f"*/{FILE_NAME}")):
        raise UsageError(f"{out} already holds results; choose another --out")
    digits = len(str(len(filled)))
    folders = [out] if len(filled) == 1 else [out / f"run-{index + 1:0{digits}}" for index in range(len(filled))]
    # Runs with no cases get no folder, so the last folder keeps what was said about them.
    orphaned = [note for run in runs if not run.cases for note in run.notes]
    libraries = [run.variant in _LIBRARIES for run in runs if run.cases]
    for run, folder, baseline in zip(filled, folders, libraries, strict=True):
        shared = {"ranks": run.ranks, "timing": "imported"}
        header = {
            "tilemark": version("tilemark"),
            **shared,
            "source": {"file": log.name, "line": run.line, "tool": run.tool},
            "notes": run.notes + (orphaned if run is filled[-1] else []),
            "versions": run.versions,
            "devices": run.devices,
        }
        with ResultsWriter(folder, header) as writer:
            for case in run.cases:
                writer.append(
                    {"benchmark": "allreduce", "variant": run.variant, "baseline": baseline, **shared, **case}
                )
    return folders


def describe(run: LoggedRun) -> str:
    """What was read, in the terms in which it can be checked against the log."""
    statuses = ", ".join(f"{count} {name}" for name, count in Counter(case["status"] for case in run.cases).items())
    text = f"{run.tool}, {count_label(run.ranks or 0, 'rank')}, {count_label(run.rows, 'row')} (cases: {statuses})"
    timed = [case for case in run.cases if "busbw_gbps" in case and not case["in_place"]]
    if not timed:
        return text
    peak = max(timed, key=lambda case: case["busbw_gbps"])
    return f"{text}, peak bus bandwidth {peak['busbw_gbps']:.2f} GB/s at {size_label(peak['size_bytes'])}"

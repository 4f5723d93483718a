"""The results file: one JSON object a line, the run first and then its cases. See docs/results-format.md."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from tilemark.suite.errors import UsageError

FORMAT = 1
FILE_NAME = "results.jsonl"
MAX_FILE_BYTES = 1 << 30
MAX_LINE_CHARACTERS = 16 << 20

STATUSES = ("ok", "wrong", "error", "skipped", "unchecked")

# The fields that tell one problem of a benchmark from another. Anything else in a row is an outcome.
AXES: Mapping[str, tuple[str, ...]] = {
    "allreduce": ("dtype", "op", "in_place", "memory", "size_bytes"),
    "tile": ("collective", "layout", "dtype", "op", "rows", "columns"),
    "p2p": ("source", "target", "size_bytes"),
    "gemm": ("recipe", "model", "layer", "tp", "m", "n", "k", "groups", "skew", "data", "rank"),
    "gemm-allreduce": ("recipe", "model", "layer", "tp", "m", "n", "k"),
}
_NEVER_AXES = frozenset(
    ("kind", "benchmark", "variant", "baseline", "ranks", "status", "reason", "timing", "mode", "route", "gpu")
) | frozenset(("median_us", "calls_per_sample", "sm_count", "sm_clock_mhz", "power_w"))

Row = Mapping[str, Any]
Axes = tuple[tuple[str, Any], ...]
Identity = tuple[str, Axes, str]


@dataclass(frozen=True)
class Results:
    """One run as stored. `torn` says that the file ended in the middle of a line, which was left out."""

    path: Path
    run: Row
    cases: tuple[Row, ...]
    torn: bool = False


def axes(case: Row) -> Axes:
    """The case's place on its benchmark's axes.

    For a benchmark that is not in `AXES`, every text, whole number and flag of its own counts as an axis.
    """
    names = AXES.get(case["benchmark"])
    if names is None:
        names = tuple(sorted(name for name in case.keys() - _NEVER_AXES if isinstance(case[name], str | int)))
    return tuple((name, case[name]) for name in names if case.get(name) is not None)


def identity(case: Row) -> Identity:
    """What makes two rows, of one run or of two, measurements of the same thing."""
    return case["benchmark"], axes(case), case["variant"]


class ResultsWriter:
    """Creates `directory/results.jsonl` and appends to it. Earlier results are never overwritten."""

    def __init__(self, directory: Path | str, run: Row) -> None:
        self.path = Path(directory) / FILE_NAME
        header = _encode({"kind": "run", "format": FORMAT, **run})
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("x", encoding="utf-8", buffering=1)
        except OSError as error:
            if isinstance(error, FileExistsError) and self.path.exists():
                raise UsageError(f"{directory} already holds results; choose another --out") from None
            raise UsageError(f"cannot write results to {directory}: {error.strerror}") from None
        self._file.write(header)

    def append(self, case: Row) -> None:
        """Store one case. The file is line-buffered, so the row survives a job that is killed afterwards."""
        self._file.write(_encode({"kind": "case", **case}))

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def _encode(row: Row) -> str:
    return json.dumps(_plain(row), allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    """`value` in the types of strict JSON, which has no infinity and no NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return value


@contextmanager
def open_lines(path: Path, max_bytes: int) -> Iterator[Iterable[tuple[int, str]]]:
    """The numbered, non-blank lines of a text file, within a limit on its size and on the length of a line."""
    try:
        if path.stat().st_size > max_bytes:
            raise UsageError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
        file = path.open(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None

    def lines() -> Iterator[tuple[int, str]]:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise UsageError(f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS >> 20} MiB")
            if not line.isspace():
                yield number, line

    with file:
        yield lines()


def read_results(path: Path | str) -> Results:
    """Read a results folder, or the file in it. Fields and kinds of line that this release does not know do no harm."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    run: Row | None = None
    cases = []
    torn = False
    with open_lines(path, MAX_FILE_BYTES) as lines:
        for number, line in lines:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if run is None:
                run = _checked_run(row, path)
            elif row is None and not line.endswith("\n"):
                torn = True
            elif not isinstance(row, dict):
                raise UsageError(f"{path}, line {number}: not a JSON object")
            elif row.get("kind") == "case":
                cases.append(row)
    if run is None:
        raise UsageError(f"{path} is empty")
    return Results(path, run, tuple(cases), torn)


def _checked_run(row: Any, path: Path) -> Row:
    if not isinstance(row, dict) or row.get("kind") != "run" or not isinstance(row.get("format"), int):
        raise UsageError(f"{path} is not a tilemark results file (`tilemark import` reads nccl-tests and OSU logs)")
    if row["format"] > FORMAT:
        raise UsageError(f"{path} has format {row['format']}, and this release reads up to {FORMAT}; upgrade tilemark")
    return row

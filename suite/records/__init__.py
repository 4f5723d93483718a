"""The results file: one JSON object a line, the run first and then its cases. See docs/results-format.md."""

import glob
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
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
MAX_RANKS = 1 << 20

# The fields that tell one problem of a benchmark from another. Anything else in a row is an outcome.
AXES: Mapping[str, tuple[str, ...]] = {
    "allreduce": ("dtype", "op", "in_place", "memory", "size_bytes"),
    "tile": ("collective", "layout", "dtype", "op", "rows", "columns"),
    "p2p": ("source", "target", "size_bytes"),
    "gemm": ("recipe", "model", "layer", "tp", "m", "n", "k", "groups", "skew", "data", "rounding", "rank"),
    "gemm-allreduce": ("recipe", "model", "layer", "tp", "m", "n", "k", "data", "rounding"),
}
_NEVER_AXES = frozenset(
    ("kind", "benchmark", "variant", "baseline", "ranks", "status", "reason", "timing", "mode", "route", "gpu")
) | frozenset(("median_us", "calls_per_sample", "sm_count", "sm_clock_mhz", "power_w"))

_WHOLE_NUMBER_AXES = frozenset(("size_bytes", "rows", "columns", "source", "target", "m", "n", "k", "rank"))

Row = Mapping[str, Any]
Axes = tuple[tuple[str, Any], ...]
Identity = tuple[str, Axes, str]


@dataclass(frozen=True)
class Results[T]:
    """One run as stored. `torn` says that the file ended in the middle of a line, which was left out."""

    path: Path
    run: Row
    cases: tuple[T, ...]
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


def bus_factor(ranks: int) -> float:
    """An allreduce's `busbw_gbps` over its `algbw_gbps`: each rank of a ring sends this many times the message."""
    return 2 * (ranks - 1) / ranks


@contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    """Report a failure to write as a fault in the user's choice of `place`."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write to {place}: {error.strerror}") from None


class ResultsWriter:
    """Creates `directory/results.jsonl` and appends to it. Earlier results are never overwritten.

    Given the `Results` that were read from that file, it carries on after their last whole line.
    """

    def __init__(self, directory: Path | str, run: Row | Results[Row]) -> None:
        self.path = Path(directory) / FILE_NAME
        if isinstance(run, Results):
            with writing_to(directory):
                _end_on_a_whole_line(self.path, run.torn)
                self._file = self.path.open("a", encoding="utf-8", buffering=1)
            return
        header = _encode({"kind": "run", "format": FORMAT, **run})
        with writing_to(directory):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._file = self.path.open("x", encoding="utf-8", buffering=1)
            except FileExistsError:
                raise UsageError(f"{directory} already holds results; choose another --out") from None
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


def _end_on_a_whole_line(path: Path, torn: bool) -> None:
    with path.open("r+b") as file:
        stored = file.read()
        if torn:
            file.truncate(stored.rstrip().rfind(b"\n") + 1)
        elif not stored.endswith(b"\n"):
            file.write(b"\n")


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


def find_results(where: Path | str) -> list[Path]:
    """The results files that one argument names: a file, a run's folder, a folder of runs, or a wildcard pattern."""
    places = [Path(where)] if Path(where).exists() else map(Path, sorted(glob.glob(str(where))))  # noqa: PTH207
    found = []
    for place in places:
        if not place.is_dir():
            found.append(place)
        elif (place / FILE_NAME).exists():
            found.append(place / FILE_NAME)
        else:
            found.extend(sorted(place.glob(f"*/{FILE_NAME}")))
    if not found:
        raise UsageError(f"no {FILE_NAME} in {where}" if Path(where).exists() else f"{where} does not exist")
    return found


def read_results(path: Path | str) -> Results[Row]:
    """Read one run, given its folder or its file. Unknown fields are kept, and unknown kinds of line passed over."""
    return digest_results(path, lambda case: case)


def digest_results[T](path: Path | str, digest: Callable[[Row], T]) -> Results[T]:
    """Read one run, keeping only `digest(case)` of each case, so that the samples are never all in memory."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    run: Row | None = None
    cases = []
    torn_line = None
    with open_lines(path, MAX_FILE_BYTES) as lines:
        for number, line in lines:
            if torn_line is not None:
                raise UsageError(f"{path}, line {torn_line}: not a JSON object")
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if run is None:
                run = _checked_run(row, path)
            elif not isinstance(row, dict):
                torn_line = number
            elif row.get("kind") == "run":
                raise UsageError(f"{path}, line {number}: a second run begins; keep each run in a folder of its own")
            elif row.get("kind", "case") == "case":
                if fault := _fault(row):
                    raise UsageError(f"{path}, line {number}: {fault}")
                cases.append(digest(row))
    if run is None:
        raise UsageError(f"{path} is empty")
    return Results(path, run, tuple(cases), torn_line is not None)


def _checked_run(row: Any, path: Path) -> Row:
    if not isinstance(row, dict) or row.get("kind") != "run" or not isinstance(row.get("format"), int):
        raise UsageError(
            f"{path} is not a tilemark results file: its first line is not a run "
            "(`tilemark import` reads nccl-tests and OSU logs)"
        )
    if row["format"] > FORMAT:
        raise UsageError(f"{path} has format {row['format']}, and this release reads up to {FORMAT}; upgrade tilemark")
    return row


def _fault(case: Row) -> str | None:
    """Why readers could not rely on this case's fields, if so."""
    for name in ("benchmark", "variant", "status", "timing"):
        if not isinstance(case.get(name), str):
            return f"`{name}` must be text"
    if not isinstance(case.get("ranks"), int) or not 1 <= case["ranks"] <= MAX_RANKS:
        return f"`ranks` must be a whole number from 1 to {MAX_RANKS}"
    for name in AXES.get(case["benchmark"], ()):
        value = case.get(name)
        if name in _WHOLE_NUMBER_AXES and value is not None and not (isinstance(value, int) and 0 <= value < 1 << 64):
            return f"`{name}` must be a whole number, not {value!r:.40}"
        if isinstance(value, list | dict):
            return f"`{name}` must be a single value"
    median = case.get("median_us")
    if median is not None and not (isinstance(median, int | float) and 0 <= median < 1e18):
        return f"`median_us` must be a time, not {median!r:.40}"
    samples = case.get("samples_us") or []
    if not isinstance(samples, list) or not set(map(type, samples)) <= {int, float, type(None)}:
        return "`samples_us` must be a list of numbers"
    return None

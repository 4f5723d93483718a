"""The rows of an nccl-tests table, read by the columns that its header names."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from tilemark.suite.exchange.logged import Lines

_NUMBER = re.compile(r"\d{1,18}(\.\d{1,9})?(e[+-]\d{2})?")
_CHECK = re.compile(r"(N/A|-?nan|inf|\d+(\.\d+)?(e[+-]\d{2,3})?)\*?")
_ROW_START = re.compile(r"\d{1,18}\s+\d{1,18}\s+[a-z]")
# NCCL's debug messages begin `host:pid:thread [device] NCCL`, and land anywhere in a row.
_DEBUG_MESSAGE = re.compile(r":\d+:\d+ \[\d+\] .*")
_SYNONYMS = {"bytes": "size", "n": "count", "op": "redop", "cputime": "time", "res": "error", "#wrong": "wrong"}
_CHECK_COLUMNS = ("wrong", "error")
# The two layouts that a table pasted without its header can be told to have, by its width.
_BARE_HEADERS = {
    12: "size count type redop" + " time algbw busbw error" * 2,
    13: "size count type redop root" + " time algbw busbw wrong" * 2,
}


@dataclass(frozen=True)
class Columns:
    """`lead` names the columns before the first timing, and `half` those that repeat for in-place calls."""

    lead: tuple[str, ...]
    half: tuple[str, ...]
    microseconds: int


@dataclass(frozen=True)
class Half:
    """One timing. `check` is the text of the column named `check_kind`; the bandwidths keep their printed digits."""

    time_us: float
    algbw: Decimal
    busbw: Decimal
    check_kind: str
    check: str


@dataclass(frozen=True)
class TableRow:
    """`halves` holds the out-of-place timing and, if it was printed, the in-place one."""

    line: int
    size: int
    count: int
    dtype: str
    op: str
    root: str
    halves: tuple[Half, ...]


def read_header(text: str) -> Columns | None:
    words = text.lstrip("#").lower().split()
    names = [_SYNONYMS.get(word, word) for word in words]
    if names[:3] != ["size", "count", "type"] or not {"time", "algbw", "busbw"} <= set(names):
        return None
    starts = [index for index, name in enumerate(names) if name == "time"]
    half = names[starts[0] : starts[1]] if len(starts) > 1 else names[starts[0] :]
    # Only NCCL 1's own tests have a `res` column, and they print milliseconds without saying so.
    return Columns(tuple(names[: starts[0]]), tuple(half), 1000 if "res" in words else 1)


def read_rows(lines: Lines, hosts: Collection[str]) -> tuple[list[TableRow], list[str]]:
    """The whole rows of one run, and a note for each row that was torn."""
    rows, notes = [], []
    for columns, number, last, words in _gather(lines, hosts):
        if columns is None and len(words) in _BARE_HEADERS:
            columns = read_header(_BARE_HEADERS[len(words)])
        row = columns and _read_row(columns, number, words)
        where = f"line {number}: the row for {words[0]} bytes"
        if not row:
            notes.append(f"{where} {'is torn' if columns else 'has no header above it'}, and was left out")
            continue
        rows.append(row)
        if last != number:
            notes.append(f"{where} was torn by a debug message, and was joined to its rest on line {last}")
    if alone := [row.line for row in rows if len(row.halves) == 1]:
        others = f" and {len(alone) - 1} more" if len(alone) > 1 else ""
        notes.append(f"line {alone[0]}{others}: the row has no whole in-place half")
    return rows, notes


def _gather(lines: Lines, hosts: Collection[str]) -> Iterator[tuple[Columns | None, int, int, list[str]]]:
    """Each row's columns, first and last line, and words. Only a row that a debug message broke is continued."""
    columns: Columns | None = None
    first, last, broken = 0, 0, False
    words: list[str] = []
    for number, text in lines:
        header = read_header(text)
        own, interrupted = _before_debug_message(text, hosts)
        if header or _ROW_START.match(text):
            if words:
                yield columns, first, last, words
            columns = header or columns
            first, last = number, number
            words, broken = ([], False) if header else (own or text.split()[:2], interrupted and bool(own))
        elif broken and own and all(_CHECK.fullmatch(word) for word in own):
            words, last, broken = words + own, number, interrupted
    if words:
        yield columns, first, last, words


def _before_debug_message(text: str, hosts: Collection[str]) -> tuple[list[str], bool]:
    """A line's own words, and whether a message follows them. With an unknown host, where they end is unknown too."""
    message = _DEBUG_MESSAGE.search(text)
    if message is None:
        return text.split(), False
    before = text[: message.start()]
    cut = next((cut for cut in range(max(0, len(before) - 255), len(before)) if before[cut:] in hosts), 0)
    return before[:cut].split(), True


def _read_row(columns: Columns, number: int, words: Sequence[str]) -> TableRow | None:
    lead = dict(zip(columns.lead, words, strict=False))
    size, count = int(words[0]), int(words[1])
    halves: list[Half] = []
    for index in range(2):
        start = len(columns.lead) + index * len(columns.half)
        cells = dict(zip(columns.half, words[start:], strict=False))
        kind = next((name for name in _CHECK_COLUMNS if name in columns.half), "")
        figures = [cells.get(name, "") for name in ("time", "algbw", "busbw")]
        check = cells.get(kind, "") if kind else "N/A"
        if not all(map(_NUMBER.fullmatch, figures)) or not _CHECK.fullmatch(check):
            break
        time, algbw, busbw = map(Decimal, figures)
        half = Half(float(time * columns.microseconds), algbw, busbw, kind, check)
        if not _is_consistent(size, time * columns.microseconds, _rounding(time) * columns.microseconds, algbw):
            break
        halves.append(half)
    if not halves:
        return None
    return TableRow(number, size, count, lead["type"], lead.get("redop", "none"), lead.get("root", "-1"), tuple(halves))


def _rounding(figure: Decimal) -> float:
    """How far a printed figure may be from the value behind it."""
    return 0.501 * 10.0 ** int(figure.as_tuple().exponent)


def _is_consistent(size: int, time_us: Decimal, time_rounding: float, algbw: Decimal) -> bool:
    """Whether the bandwidth follows from the size and the time, as it does unless columns have slipped.

    The factor of two lets through the collectives that count their bytes a little differently, to be told apart later.
    """
    if time_us == 0:
        return algbw == 0
    slowest, quickest = (size / 1000 / (float(time_us) + side * time_rounding) for side in (1, -1))
    return (
        time_us < 1e15
        and slowest / 2.01 <= float(algbw) + _rounding(algbw)
        and float(algbw) - _rounding(algbw) <= 2.01 * quickest
    )


def bus_factor_range(rows: Sequence[TableRow]) -> tuple[float, float]:
    """The values of busbw / algbw that agree with every printed figure."""
    low, high = 0.0, math.inf
    for half in (half for row in rows for half in row.halves if half.algbw):
        algbw, busbw = float(half.algbw), float(half.busbw)
        low = max(low, (busbw - _rounding(half.busbw)) / (algbw + _rounding(half.algbw)))
        high = min(high, (busbw + _rounding(half.busbw)) / (algbw - _rounding(half.algbw)))
    return low, high

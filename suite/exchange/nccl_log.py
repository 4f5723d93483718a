"""The allreduce runs in the output of nccl-tests, of rccl-tests and of NCCL 1's own tests."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilemark.suite.exchange.logged import DTYPES, Lines, LoggedRun, element_bytes
from tilemark.suite.exchange.nccl_table import Half, TableRow, bus_factor_range, read_header, read_rows
from tilemark.suite.records import bus_factor
from tilemark.suite.records.labels import TIMING_CAVEATS

_DEVICE = re.compile(
    r"Rank +(?P<rank>\d{1,6})(?: Group +(?P<group>\d+))? Pid +\d+ on +(?P<host>\S+) device +\d+ \[\S*\] *(?P<name>.*)"
)
_OLD_DEVICE = re.compile(
    r"(?:Device +(?P<rank>\d{1,6}) -> +\d+|Rank +(?P<other>\d{1,6}) uses device +\d+) \[\S*\] *(?P<name>.*)"
)
_DEBUG_HOST = re.compile(r"([\w.-]+):\d+:\d+ \[\d+\] ")
_PROGRAM = re.compile(
    r"\b(all_reduce|all_gather|reduce_scatter|reduce|broadcast|alltoallv?|sendrecv|scatter|gather|hypercube)_(?:perf|test)\b"
)
_FOOTER = re.compile(r"Out of bounds values *: *(\d{1,18})")
_FAILURE = re.compile(r"Test (NCCL|CUDA|HIP) failure|NCCL WARN|Segmentation fault")
_EXPORTED = re.compile(r"#? *tilemark \S+ variant (?P<variant>.+) timing (?P<timing>\S+)")
_VERSIONS = {
    "nccl": re.compile(r"(?:NCCL version |nccl-library=)(\S+)"),
    "rccl": re.compile(r"RCCL version :? *(\S+)"),
    "nccl-tests": re.compile(r"nccl-tests version (\S+)"),
    "rccl-tests": re.compile(r"rccl-tests: Version (\S+)"),
}
# The lines that open a run, in the order in which they are printed. Any of them may be missing.
_OPENINGS = (
    r"tilemark \S+ variant",
    r"[nr]ccl-tests version",
    "Collective test starting",
    r"nThread \d",
    "Using devices",
)
_OPENING = re.compile("#? *(?:" + "|".join(f"({opening})" for opening in _OPENINGS) + ")")

# Logs with an `error` column give the largest difference from the expected value. These are the limits, for each rank
# beyond the first, that stand in for the footer's verdict when it is missing or does not say which row failed.
_TOLERANCES: Mapping[str, float] = {"half": 1e-2, "bfloat16": 1e-2, "float": 1e-5, "double": 1e-12}


def read_nccl_runs(lines: Lines, ranks: int | None) -> Iterator[LoggedRun]:
    """`ranks` serves the runs that do not tell their own rank count."""
    for section in _sections(lines):
        run = _read_run(section, ranks)
        if run:
            yield run


def _sections(lines: Lines) -> Iterator[Lines]:
    """Cut the log before each run. What follows a footer belongs to no run until another one opens."""
    section: Lines = []
    reached, closed = 0, False
    for number, text in lines:
        opening = _OPENING.match(text)
        stage = (opening.lastindex or 0) if opening else len(_OPENINGS) + 1 if read_header(text) else 0
        if stage and (closed or stage <= reached):
            # A command echoed since the last table row names the run that opens here.
            echo = [line for line in section[-3:] if _PROGRAM.search(line[1]) and not _is_status(line[1])]
            yield [line for line in section if line not in echo[-1:]]
            section, closed = echo[-1:], False
        reached = stage or reached
        if not closed or _PROGRAM.search(text):
            section.append((number, text))
        closed = closed or bool(_FOOTER.search(text))
    yield section


def _is_status(text: str) -> bool:
    return "Collective test" in text


def _read_run(lines: Lines, given_ranks: int | None) -> LoggedRun | None:
    texts = [text for _, text in lines]
    devices = _devices(texts)
    hosts = {device.get("host", "") for device in devices} | {m[1] for text in texts if (m := _DEBUG_HOST.match(text))}
    rows, notes = read_rows(lines, hosts)
    start = next((number for number, text in lines if _OPENING.match(text) or read_header(text)), None)
    if start is None and not rows:
        return None
    start = start or rows[0].line
    versions = {name: found[1] for name, pattern in _VERSIONS.items() if (found := _search(pattern, texts))}
    library = "rccl" if any("rccl" in name for name in versions) or "AMD" in str(devices[:1]) else "nccl"
    exported = _search(_EXPORTED, texts)

    def run(ranks: int | None, cases: list[dict[str, Any]]) -> LoggedRun:
        variant = exported["variant"] if exported else library
        listed = devices if len(devices) == ranks else []
        return LoggedRun(f"{library}-tests", variant, start, ranks, len(rows), cases, notes, versions, listed)

    if not rows:
        failure = next((f": {text}" for text in texts if _FAILURE.search(text)), "")
        notes.append(f"line {start}: the run has no whole rows{failure}")
        return run(None, [])
    named = _program(lines, rows[0].line)
    ranks = _rank_count(rows, len(devices), given_ranks)
    other = f"{named}_perf" if named not in (None, "all_reduce") else _unlike_allreduce(rows, ranks, named is not None)
    if other:
        notes[:] = [f"line {start}: passed over a table that is not allreduce ({other})"]
        return run(None, [])
    footer = _search(_FOOTER, texts)
    if footer is None and any(text.lstrip("# ").startswith("nThread") for text in texts):
        notes.append(f"line {rows[-1].line}: the run is cut off after this row; it has no footer")
    if exported and exported["timing"] in TIMING_CAVEATS:
        notes.append(f"line {start}: {TIMING_CAVEATS[exported['timing']]}")
    cases = _cases(rows, ranks or 1, int(footer[1]) if footer else None)
    if footer and int(footer[1]) and not any(case["status"] == "wrong" for case in cases):
        notes.append(f"line {start}: the footer counts {footer[1]} failures that are in none of the rows read")
    return run(ranks, cases)


def _search(pattern: re.Pattern[str], texts: Sequence[str]) -> re.Match[str] | None:
    return next(filter(None, map(pattern.search, texts)), None)


def _program(lines: Lines, first_row: int) -> str | None:
    """The collective that the nearest line above the table names, if it names just one."""
    found = [names for number, text in lines if number < first_row and (names := set(_PROGRAM.findall(text)))]
    return str(min(found[-1])) if found and len(found[-1]) == 1 else None


def _devices(texts: Sequence[str]) -> list[dict[str, Any]]:
    """The ranks of one communicator. A job split into groups prints them all, and times each on its own."""
    found = [match.groupdict() for text in texts if (match := _DEVICE.search(text) or _OLD_DEVICE.search(text))]
    ranks: dict[int, dict[str, Any]] = {
        int(line["rank"] or line["other"]): {name: line[name] for name in ("host", "name") if name in line}
        for line in found
        if line.get("group") == found[0].get("group")
    }
    return [{"rank": rank, **device} for rank, device in ranks.items()]


def _rank_count(rows: Sequence[TableRow], listed: int, given: int | None) -> int | None:
    """A count that agrees with the table's ratio of busbw to algbw, since a pasted device list may be shortened."""
    low, high = bus_factor_range(rows)
    # Only allreduce has a ratio above 1, and a precise enough ratio leaves one count.
    fewest, most = (math.ceil(2 / (2 - low)), math.floor(2 / (2 - high))) if 1 < low <= high < 2 else (0, 0)
    candidates = (listed, fewest if fewest == most else 0, given)
    return next((count for count in candidates if count and low <= bus_factor(count) <= high), None)


def _unlike_allreduce(rows: Sequence[TableRow], ranks: int | None, named: bool) -> str:
    """What rules allreduce out, or nothing. Several other collectives also print `sum` and no root."""
    if named:
        return ""
    if any(row.op == "none" or row.root != "-1" for row in rows):
        return "it has a root, or no reduction"
    if any(row.size != row.count * element_bytes(row.dtype) for row in rows):
        return "its sizes are not its counts of elements"
    low, high = bus_factor_range(rows)
    if high < 1 and low > 0:
        return "its bus bandwidth is below its algorithm bandwidth"
    if (
        ranks in (None, 2)
        and low <= 1
        and all(len(row.halves) == 2 and row.halves[0].check != row.halves[1].check == "N/A" for row in rows)
    ):
        return "only its out-of-place half is checked, as in sendrecv"
    return ""


def _cases(rows: Sequence[TableRow], ranks: int, failures: int | None) -> list[dict[str, Any]]:
    halves = [(row, bool(index), half) for row in rows for index, half in enumerate(row.halves)]
    faults = [_fault(half, row.dtype, ranks, failures) for row, _, half in halves]
    if failures and not any(faults):
        # The failure is real, so no row that could be the cause may pass as right.
        blame = f"the footer counts {failures} out-of-bounds values without saying in which rows"
        faults = ["" if (half.check_kind, half.check) == ("wrong", "0") else blame for _, _, half in halves]
    cases = []
    for (row, in_place, half), fault in zip(halves, faults, strict=True):
        case = {
            "size_bytes": row.size,
            "count": row.count,
            "dtype": DTYPES.get(row.dtype, row.dtype),
            "op": row.op,
            "in_place": in_place,
        }
        if fault:
            cases.append(case | {"status": "wrong", "reason": f"line {row.line}: {fault}"})
        elif half.time_us:
            speed = {"median_us": half.time_us, "algbw_gbps": float(half.algbw), "busbw_gbps": float(half.busbw)}
            cases.append(case | {"status": "unchecked" if half.check == "N/A" else "ok"} | speed)
    return cases


def _fault(half: Half, dtype: str, ranks: int, failures: int | None) -> str:
    if half.check == "N/A":
        return ""
    value = float(half.check.rstrip("*").replace("N/A", "nan"))
    if half.check_kind == "wrong":
        return f"{half.check} wrong elements" if value else ""
    within = failures == 0 or value <= _TOLERANCES.get(dtype, 0) * max(1, ranks - 1)
    return "" if within and math.isfinite(value) and "*" not in half.check else f"an error of {half.check.rstrip('*')}"

"""The runs in the output of `osu_allreduce`."""

import re
from collections.abc import Iterator
from typing import Any

from tilemark.suite.exchange.logged import DTYPES, Lines, LoggedRun
from tilemark.suite.records import bus_factor

_TITLE = re.compile(r"#? *OSU (?P<library>MPI|NCCL|XCCL)\S* (?P<test>.+?) Test(?: v(?P<version>\S+))?")
_COLUMN = re.compile(r"Size|(?:\w+ )?(?:Tail Lat|Latency) ?\(us\)|\S+")
_DATATYPE = re.compile(r"#? *Datatype: MPI_(\w+)")
_SIZE = re.compile(r"\d{1,18}(?!\S)")
# Times are printed with two decimals, so one with fewer was cut.
_TIME = re.compile(r"\d{1,15}\.\d{2,9}")

# OSU does not print the rank count, but a launcher in the same log may have.
_COMMAND = re.compile(r"\s(?:-np?|--ntasks)[ =]?(\d{1,6})\s")
_INTEL_RANK = re.compile(r"MPI startup\(\): +(\d{1,6}) +\d+ +\S+ +\{?\d")
_FLUX_MAP = re.compile(r'"taskmap":\{"version":1,"map":\[\[0,(\d{1,5}),(\d{1,3}),1\]\]')


def read_osu_runs(lines: Lines, ranks: int | None) -> Iterator[LoggedRun]:
    """`ranks` serves the runs whose launcher did not print a rank count."""
    titles = [(index, title) for index, (_, text) in enumerate(lines) if (title := _TITLE.match(text))]
    starts = [index for index, _ in titles]
    flux = {int(found[1]) * int(found[2]) for _, text in lines if (found := _FLUX_MAP.search(text))}
    whole_log = min(flux) if len(flux) == 1 else None
    for (start, title), before, end in zip(titles, [0, *starts], [*starts[1:], len(lines)], strict=False):
        count = _launched_ranks(lines[before:start]) or whole_log or ranks
        number = lines[start][0]
        if title["test"] == "Allreduce Latency":
            cases, notes = _read_table(lines[start + 1 : end], count or 1)
            if not cases:
                notes.append(f"line {number}: the run is cut off before its first row")
        else:
            cases, notes = [], [f"line {number}: passed over a table that is not allreduce ({title['test']})"]
        versions = {"osu": title["version"]} if title["version"] else {}
        yield LoggedRun("osu_allreduce", title["library"].lower(), number, count, len(cases), cases, notes, versions)


def _launched_ranks(lines: Lines) -> int | None:
    listed = [int(found[1]) + 1 for _, text in lines if (found := _INTEL_RANK.search(text))]
    asked = [int(found[1]) for _, text in lines if "osu_allreduce" in text and (found := _COMMAND.search(text))]
    return (listed or asked or [0])[-1] or None


def _read_table(lines: Lines, ranks: int) -> tuple[list[dict[str, Any]], list[str]]:
    cases, notes = [], []
    columns: list[str] = []
    # Releases that do not print their data type reduce floats.
    dtype, last_size = "fp32", -1
    for number, text in lines:
        words = text.split()
        if found := _DATATYPE.match(text):
            dtype = DTYPES.get(found[1].lower(), found[1].lower())
        elif text.lstrip("# ").startswith("Size"):
            columns, last_size = _COLUMN.findall(text.lstrip("# ")), -1
        elif columns and _SIZE.match(text):
            size, cells = int(words[0]), dict(zip(columns, words, strict=False))
            time = next((cells[name] for name in cells if re.match(r"(Avg )?Latency", name)), "")
            if size <= last_size:
                notes.append(f"line {number}: passed over numbers that do not continue the table, and all after them")
                columns = []
            elif len(words) != len(columns) or not _TIME.fullmatch(time) or not float(time):
                notes.append(f"line {number}: the row for {size} bytes is torn, and was left out")
            else:
                last_size = size
                case = {"size_bytes": size, "dtype": dtype, "op": "sum", "in_place": False}
                cases.append(case | _outcome(number, size, float(time), cells, ranks))
    return cases, notes


def _outcome(number: int, size: int, time_us: float, cells: dict[str, str], ranks: int) -> dict[str, Any]:
    check = cells.get("Validation", cells.get("Errors"))
    if check not in (None, "Pass", "0"):
        return {"status": "wrong", "reason": f"line {number}: validation gave {check}"}
    algbw = size / time_us / 1000
    speed = {"median_us": time_us, "algbw_gbps": algbw, "busbw_gbps": algbw * bus_factor(ranks)}
    return {"status": "ok" if check else "unchecked", **speed}

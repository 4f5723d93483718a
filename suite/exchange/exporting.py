"""Results as CSV, or as the table that nccl-tests prints."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, TextIO

from tilemark.suite.errors import UsageError
from tilemark.suite.exchange.logged import DTYPES, element_bytes
from tilemark.suite.records import Results, Row, digest_results
from tilemark.suite.records.cases import FAILED, Case, group_by
from tilemark.suite.records.labels import TIMING_CAVEATS, list_label, printable
from tilemark.suite.records.machine import devices, hardware

_FIRST_COLUMNS = ("run", "hardware", "benchmark", "variant", "status", "timing", "ranks")
_LAST_COLUMNS = ("reason", "timing_note", "samples_us")
_NCCL_TYPES = {ours: theirs for theirs, ours in DTYPES.items() if ours not in ("int8", "int32")}
_LEAD = "{:>12}  {:>12}  {:>8}  {:>6}  {:>6}"
_HALF = "  {:>9}  {:>7}  {:>7}  {:>6}"


def survey(paths: Sequence[Path]) -> tuple[list[Results[None]], list[str]]:
    """The runs without their cases, and the CSV columns that those need."""
    names: dict[str, None] = {}
    runs = [digest_results(path, lambda case: names.update(dict.fromkeys(case))) for path in paths]
    middle = [name for name in names if name not in ("kind", *_FIRST_COLUMNS, *_LAST_COLUMNS)]
    return runs, [*_FIRST_COLUMNS, *middle, *_LAST_COLUMNS]


def write_csv(runs: Sequence[Results[None]], columns: Sequence[str], file: TextIO) -> None:
    """A row for each case. The runs are read again, so that one case at a time is in memory."""
    writer = csv.writer(file)
    writer.writerow(map(_cell, columns))

    def write_row(shared: Row, case: Row) -> None:
        row = {**shared, "timing_note": TIMING_CAVEATS.get(case["timing"]), **case}
        writer.writerow(_cell(row.get(name)) for name in columns)

    for results in runs:
        shared = {"run": results.path.resolve().parent.name, "hardware": hardware(results.run)}
        digest_results(results.path, partial(write_row, shared))


def _cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, and shows it as text behind an apostrophe."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    text = value.encode(errors="replace").decode()
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text


def nccl_tests_text(runs: Sequence[Results[Case]], variant: str | None, memory: str | None) -> str:
    """One variant's allreduce cases, as a whole nccl-tests log for each run."""
    cases = [case for results in runs for case in results.cases if _is_tabled(case)]
    if not cases:
        raise UsageError("the results hold no allreduce cases that ran; --format csv gives the others")
    variant = _choose("--variant", variant, [case.variant for case in cases])
    memory = _choose("--memory", memory, [_memory(case) for case in cases if case.variant == variant])
    lines: list[str] = []
    for results in runs:
        chosen = [
            case for case in results.cases if _is_tabled(case) and (case.variant, _memory(case)) == (variant, memory)
        ]
        lines.extend(_log(results, chosen) if chosen else ())
    return "\n".join(lines) + "\n"


def _is_tabled(case: Case) -> bool:
    ran = bool(case.median_us) or case.status in FAILED
    return ran and case.benchmark == "allreduce" and len(case.only("size_bytes", "dtype", "op")) == 3


def _memory(case: Case) -> str:
    return str(case.fields.get("memory", "unstated"))


def _choose(flag: str, asked: str | None, present: Sequence[str]) -> str:
    choices = list(dict.fromkeys(present))
    listed = printable(list_label(choices, 40))
    if asked is None and len(choices) > 1:
        raise UsageError(f"an nccl-tests table holds one series; choose {flag} from {listed}")
    if asked is not None and asked not in choices:
        raise UsageError(f"no allreduce case ran with {flag} {asked}; choose from {listed}")
    return choices[0] if asked is None else asked


def _log(results: Results[Case], cases: Sequence[Case]) -> Iterator[str]:
    # Parsers find the summary by the first "bandwidth" and the table by "out-of-place": no other line may hold either.
    first, sizes = cases[0], sorted({case.fields["size_bytes"] for case in cases})
    release = _word(results.run.get("tilemark", "unknown"))
    yield f"# tilemark {release} variant {printable(first.variant, 100)} timing {_word(first.timing)}"
    if first.timing in TIMING_CAVEATS:
        yield f"# {TIMING_CAVEATS[first.timing]}"
    yield "# A time of 0 marks a half that was not measured or was wrong."
    if errors := sum(case.status == "error" for case in cases):
        yield f"# {errors} cases ended in an error. They have no time, and the footer counts them."
    yield "# Collective test starting: all_reduce_perf"
    yield _banner(sizes, cases)
    yield from ("#", "# Using devices", *_device_lines(results.run, first.ranks), "#")
    yield "#" + " " * 67 + "out-of-place" + " " * 27 + "in-place"
    for lead, half in (
        (("size", "count", "type", "redop", "root"), ("time", "algbw", "busbw", "#wrong")),
        (("(B)", "(elements)", "", "", ""), ("(us)", "(GB/s)", "(GB/s)", "")),
    ):
        yield ("#" + _LEAD.format(*lead)[1:] + _HALF.format(*half) * 2).rstrip()
    for (dtype, op), members in group_by(cases, lambda case: (case.fields["dtype"], case.fields["op"])).items():
        for size, repeats in sorted(group_by(members, lambda case: case.fields["size_bytes"]).items()):
            count = repeats[0].fields.get("count") or size // element_bytes(str(dtype))
            sides = group_by(repeats, lambda case: bool(case.fields.get("in_place")))
            for halves in zip_longest(sides.get(False, ()), sides.get(True, ())):
                lead = _word(size), _word(count), _word(_NCCL_TYPES.get(dtype, dtype)), _word(op), "-1"
                yield _LEAD.format(*lead) + "".join(map(_half, halves))
    failures = sum(case.status in FAILED for case in cases)
    yield f"# Out of bounds values : {failures} {'FAILED' if failures else 'OK'}"
    rates = [_rate(case, "busbw_gbps") for case in cases if case.median_us]
    yield f"# Avg bus bandwidth    : {fmean(rates or [0]):.4f}"
    yield from ("#", "# Collective test concluded: all_reduce_perf", "#")


def _word(value: object) -> str:
    return "_".join(printable(value, 100).split()) or "unknown"


def _banner(sizes: Sequence[int], cases: Sequence[Case]) -> str:
    low, next_up = ([size for size in sizes if size][:2] + [1, 2])[:2] if len(sizes) > 1 else (1, 2)
    is_geometric = next_up % low == 0 and low + 2 * (next_up - low) not in sizes
    step = f"{next_up // low}(factor)" if is_geometric else f"{next_up - low}(bytes)"
    calls = cases[0].number("calls_per_sample")
    calls_each = int(calls) if calls > 0 else 0
    checked = any(case.status != "unchecked" for case in cases)
    graph = cases[0].fields.get("mode") == "graph"
    return (
        f"# nThread 1 nGpus 1 minBytes {sizes[0]} maxBytes {sizes[-1]} step: {step} warmup iters: 0 "
        f"iters: {calls_each} agg iters: 1 validation: {checked:d} graph: {graph:d}"
    )


def _device_lines(run: Row, ranks: int) -> Iterator[str]:
    listed: Sequence[Mapping[str, Any]] = devices(run)
    cards: dict[str, list[str]] = {}
    for rank in range(ranks):
        device = listed[rank] if rank < len(listed) else {}
        host, card = _word(device.get("host", "")), str(device.get("uuid", rank))
        if card not in cards.setdefault(host, []):
            cards[host].append(card)
        index = cards[host].index(card) if device else 0
        name = printable(device.get("name") or "unknown", 100)
        yield f"#  Rank {rank:2} Group  0 Pid      0 on {host:>10} device {index:2} [0000:00:00] {name}"


def _rate(case: Case, name: str) -> float:
    return case.number(name) if case.number(name) > 0 else 0.0


def _half(case: Case | None) -> str:
    if case is None or not case.median_us:
        return _HALF.format("0.00", "0.00", "0.00", "1" if case and case.status == "wrong" else "N/A")
    time = f"{case.median_us:.{3 if case.median_us < 100 else 2}f}"
    rates = (f"{_rate(case, name):.2f}" for name in ("algbw_gbps", "busbw_gbps"))
    return _HALF.format(time, *rates, "N/A" if case.status == "unchecked" else "0")

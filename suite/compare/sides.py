"""One side of a comparison: its launches, reduced to what is compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tilemark.suite.compare.statistics import Launch
from tilemark.suite.records import Identity, find_results
from tilemark.suite.records.cases import FAILED, Case, group_by, pool, read_cases
from tilemark.suite.records.labels import list_label, printable
from tilemark.suite.records.machine import facts, notes


@dataclass(slots=True)
class History:
    """One case over a side's launches. `fault` is the first failure, and `skip` the reason for the first skip."""

    timing: str
    baseline: bool
    launches: list[Launch] = field(default_factory=list)
    fault: str | None = None
    skip: str | None = None


@dataclass(frozen=True)
class Side:
    """`timings` and `ranks` are those of its runs, and `facts` lists every value that any of them had."""

    label: str
    paths: Sequence[Path]
    timings: frozenset[str]
    ranks: frozenset[str]
    facts: Mapping[str, str]
    notes: Sequence[str]
    cases: Mapping[Identity, History]


def read_side(where: Path) -> Side:
    paths = find_results(where)
    histories: dict[Identity, History] = {}
    seen: dict[str, dict[str, None]] = {}
    timings, ranks, remarks = set(), set(), []
    for path in paths:
        results = read_cases(path)
        timings.add(str(results.run.get("timing")))
        ranks |= {str(case.ranks) for case in results.cases}
        remarks += [f"{printable(path.parent)}: {note}" for note in notes(results)]
        for name, text in (facts(results.run) | _conditions(results.cases)).items():
            seen.setdefault(name, {})[text] = None
        for key, repeats in group_by(results.cases, lambda case: (case.benchmark, case.axes, case.variant)).items():
            case = pool(repeats)
            _record(histories.setdefault(key, History(case.timing, case.baseline)), case)
        del results
    listed = {name: list_label(sorted(texts), 3) for name, texts in seen.items()}
    return Side(printable(where, 80), paths, frozenset(timings), frozenset(ranks), listed, remarks, histories)


def _record(history: History, case: Case) -> None:
    if case.median_us:
        history.timing = case.timing
        history.launches.append(Launch(case.median_us, case.error, case.fields.get("mode") == "eager"))
        return
    outcome = printable(f"{case.status}: {case.fields.get('reason') or 'no reason given'}", 200)
    if case.status in FAILED:
        history.fault = history.fault or outcome
    else:
        history.skip = history.skip or outcome


def _conditions(cases: Sequence[Case]) -> dict[str, str]:
    """The state of the GPU while the cases ran, and how their calls were issued."""
    clocks = [clock for case in cases if (clock := case.number("sm_clock_mhz")) > 0]
    throttles = {
        str(reason) for case in cases if isinstance(found := case.fields.get("throttle"), list) for reason in found
    }
    modes = {str(case.fields["mode"]) for case in cases if case.fields.get("mode")}
    found_here = {
        "median SM clock (MHz)": f"{median(clocks):.0f}" if clocks else "",
        "throttling": " and ".join(sorted(throttles)),
        "calls issued as": " and ".join(sorted(modes)),
    }
    return {name: printable(text, 200) for name, text in found_here.items() if text}

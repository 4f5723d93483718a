"""From measurements to a verdict. Nothing here touches MPI or a GPU: measuring is a function that is passed in."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tilemark.kernels.runtime.topology import Place
from tilemark.suite.check.blame import Culprit, blame
from tilemark.suite.check.schedule import TESTS, Part, Round
from tilemark.suite.records.cases import FAILED, group_by
from tilemark.suite.records.labels import number_label

PASS, CANNOT_TELL, FAIL = "pass", "cannot tell", "fail"
MOST_PASSES = 3


@dataclass(frozen=True)
class Criteria:
    """A part is slow below its test's floor, or if it trails its peers by both `tolerance`, a share, and `slack_us`."""

    tolerance: float
    floors: Mapping[str, float] = field(default_factory=dict)
    slack_us: float = 0


@dataclass(frozen=True, slots=True)
class Reading:
    """`detail` is the reason if the status is not ok, and otherwise the GPU's clock, power and throttling."""

    status: str
    rate: float = 0
    median_us: float = 0
    detail: str = ""


@dataclass(frozen=True)
class Finding:
    """`outcome` is PASS for a departure that a rerun did not repeat. `shortfall` is a share of the expected rate."""

    outcome: str
    test: str
    culprit: Culprit
    text: str
    shortfall: float | None = None


@dataclass(frozen=True)
class Verdict:
    """`readings` are those of each test's first pass."""

    findings: tuple[Finding, ...]
    readings: Mapping[Part, Reading]

    @property
    def outcome(self) -> str:
        found = {finding.outcome for finding in self.findings}
        return next((outcome for outcome in (FAIL, CANNOT_TELL) if outcome in found), PASS)


@dataclass(frozen=True)
class _Departure:
    reading: Reading
    expected: float = 0
    basis: str = ""

    @property
    def shortfall(self) -> float:
        return 1 - self.reading.rate / self.expected


def _peer_groups(readings: Mapping[Part, Reading]) -> list[list[Part]]:
    timed = (part for part, reading in readings.items() if reading.status == "ok")
    return list(group_by(timed, lambda part: part.kind).values())


def _departures(readings: Mapping[Part, Reading], criteria: Criteria) -> dict[Part, _Departure]:
    found = {part: _Departure(reading) for part, reading in readings.items() if reading.status in FAILED}
    for peers in _peer_groups(readings):
        # The upper quartile, since one bad rank in a small job spoils more than half of its links.
        usual = sorted(readings[part].rate for part in peers)[3 * len(peers) // 4]
        floor = criteria.floors.get(peers[0].test, 0)
        for part in peers:
            reading = readings[part]
            behind = 1 - reading.rate / usual if usual else 0
            if reading.rate < floor:
                found[part] = _Departure(reading, floor, "the floor of")
            elif behind > criteria.tolerance and behind * reading.median_us > criteria.slack_us:
                found[part] = _Departure(reading, usual, "its peers'")
    return found


def _route(part: Part) -> str:
    return f" from rank {part.source} to rank {part.target}" if part.source != part.target else ""


def _finding(outcome: str, culprit: Culprit, seen: Mapping[Part, list[_Departure]], passes: int) -> Finding:
    """Describe a culprit by its worst part, and that by its middle pass."""

    def typical(part: Part) -> _Departure:
        failed = (departure for departure in seen[part] if departure.reading.status in FAILED)
        return next(failed, None) or sorted(seen[part], key=lambda departure: departure.shortfall)[len(seen[part]) // 2]

    worst = min(seen, key=lambda part: typical(part).reading.rate)
    departure, among = typical(worst), f"; the worst of {len(seen)}" if len(seen) > 1 else ""
    reading, what = departure.reading, f"{worst.test}{_route(worst)}"
    if reading.status in FAILED:
        times = sum(departure.reading.status in FAILED for departure in seen[worst])
        text = f"{what}: {reading.status} in {times} of {passes} passes{among}: {reading.detail}"
        return Finding(outcome, worst.test, culprit, text)
    text = (
        f"{what}: {number_label(reading.rate)} {TESTS[worst.test].unit}, {departure.shortfall:.0%} below "
        f"{departure.basis} {number_label(departure.expected)}, in {len(seen[worst])} of {passes} passes{among}"
    )
    return Finding(
        outcome, worst.test, culprit, text + f" ({reading.detail})" * bool(reading.detail), departure.shortfall
    )


def _unjudged(places: Sequence[Place], readings: Mapping[Part, Reading], criteria: Criteria) -> Iterator[Finding]:
    test = next(iter(readings)).test
    skipped = {part: f"not measured: {own.detail}" for part, own in readings.items() if own.status == "skipped"}
    lonely = {
        peers[0]: f"no peer of its kind ({peers[0].kind}) to compare with; give --min-{test}"
        for peers in _peer_groups(readings)
        if len(peers) == 1 and test not in criteria.floors and not TESTS[test].whole_job
    }
    for reasons in (skipped, lonely):
        for culprit, parts in blame(places, list(readings), reasons).items():
            yield Finding(CANNOT_TELL, test, culprit, f"{test}: {reasons[parts[0]]}")


def _judge(places: Sequence[Place], parts: list[Part], passes: list[dict[Part, _Departure]]) -> Iterator[Finding]:
    history: dict[Part, list[_Departure]] = defaultdict(list)
    for departures in passes:
        for part, departure in departures.items():
            history[part].append(departure)

    def grade(part: Part) -> tuple[str, bool]:
        """No rerun excuses a wrong result."""
        if any(departure.reading.status in FAILED for departure in history[part]):
            return FAIL, True
        return {1: PASS, MOST_PASSES: FAIL}.get(len(history[part]), CANNOT_TELL), False

    for (outcome, _), bad in group_by(history, grade).items():
        for culprit, own in blame(places, parts, dict.fromkeys(bad)).items():
            yield _finding(outcome, culprit, {part: history[part] for part in own}, len(passes))


def examine(
    places: Sequence[Place],
    schedule: Mapping[str, Sequence[Round]],
    measure: Callable[[Round, int], Mapping[Part, Reading]],
    criteria: Criteria,
) -> Verdict:
    """Run each test, and run it again while some part has been bad in every pass. `measure` gets the pass's number.

    A rerun repeats all the rounds, so a suspect meets the same contention, and peers measured at about the same time.
    """
    findings: list[Finding] = []
    first_readings: dict[Part, Reading] = {}
    for rounds in schedule.values():
        passes: list[dict[Part, _Departure]] = []
        while not passes or (len(passes) < MOST_PASSES and set(passes[0]).intersection(*passes)):
            readings = {part: own for parts in rounds for part, own in measure(parts, len(passes) + 1).items()}
            if not passes:
                first_readings |= readings
                findings += _unjudged(places, readings, criteria)
            passes.append(_departures(readings, criteria))
        findings += _judge(places, list(readings), passes)
    order = (FAIL, CANNOT_TELL, PASS)
    return Verdict(tuple(sorted(findings, key=lambda finding: order.index(finding.outcome))), first_readings)

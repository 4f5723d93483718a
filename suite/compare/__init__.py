"""Two sets of results against each other, case by case."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilemark.suite.compare.sides import History, Side
from tilemark.suite.compare.statistics import LAUNCH_NOISE, MIN_EFFECT, Change, changes, verdict
from tilemark.suite.errors import UsageError
from tilemark.suite.records import Axes, Identity
from tilemark.suite.records.labels import list_label, printable

REGRESSIONS = ("newly wrong", "missing", "slower")
VERDICTS = (*REGRESSIONS, "still wrong", "unclear", "faster", "fixed", "added", "same", "not timed")


@dataclass(frozen=True, slots=True)
class Finding:
    benchmark: str
    axes: Axes
    variant: str
    baseline: bool
    verdict: str
    change: Change | None = None
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    """`differences` holds the old and new text of each fact that differs. `findings` has the worst first."""

    old: Side
    new: Side
    min_effect: float
    differences: Mapping[str, tuple[str, str]]
    findings: Sequence[Finding]

    @property
    def counts(self) -> Counter[str]:
        return Counter(finding.verdict for finding in self.findings)

    @property
    def regressed(self) -> bool:
        return any(finding.verdict in REGRESSIONS for finding in self.findings)


def compare_sides(
    old: Side,
    new: Side,
    *,
    min_effect: float = MIN_EFFECT,
    launch_noise: float = LAUNCH_NOISE,
    against_log: bool = False,
    variant: str | None = None,
) -> Comparison:
    """With `against_log`, one side is an imported log, and `variant` picks what the other side sets against it."""
    _refuse_mixtures(old, new, against_log)
    if against_log:
        old, new = _align(old, new, variant) if "imported" in old.timings else _align(new, old, variant)[::-1]
    elif variant is not None:
        raise UsageError("--variant goes with --against-log")
    findings, timed = [], []
    for key in {**old.cases, **new.cases}:
        before, after = old.cases.get(key), new.cases.get(key)
        outcome = _outcome(before, after)
        if outcome is not None:
            findings.append(Finding(*key, (after or old.cases[key]).baseline, outcome[0], detail=outcome[1]))
        elif before and after and before.launches and after.launches:
            if before.timing != after.timing and not against_log:
                raise UsageError(f"{printable(key[2])} has {before.timing} timing in OLD and {after.timing} in NEW")
            timed.append((key, before, after))
    if not findings and not timed:
        raise UsageError("neither side holds a case that ran, so there is nothing to compare")
    pairs = [(before.launches, after.launches) for _, before, after in timed]
    measured = changes(pairs, [(benchmark, name) for (benchmark, _, name), *_ in timed], launch_noise)
    for (key, _, after), change in zip(timed, measured, strict=True):
        findings.append(Finding(*key, after.baseline, verdict(change, min_effect), change))
    findings.sort(key=_severity)
    both = {name: (old.facts.get(name, ""), new.facts.get(name, "")) for name in {**old.facts, **new.facts}}
    return Comparison(old, new, min_effect, {name: pair for name, pair in both.items() if pair[0] != pair[1]}, findings)


def _severity(finding: Finding) -> tuple[int, float]:
    ratio = finding.change.ratio if finding.change else 1
    return VERDICTS.index(finding.verdict), ratio if finding.verdict == "faster" else -ratio


def _outcome(before: History | None, after: History | None) -> tuple[str, str] | None:
    """The verdict and its detail where times do not decide. None where they do, or where neither side ran."""
    ran_before = before is not None and bool(before.launches or before.fault)
    if after and after.fault:
        return "still wrong" if before and before.fault else "newly wrong", after.fault
    if not after or not after.launches:
        return ("missing", (after and after.skip) or "not in the new results") if ran_before else None
    if not before or not ran_before:
        return "added", ""
    if before.fault:
        return "fixed", f"was {before.fault}"
    return ("not timed", "") if before.timing == after.timing == "emulated" else None


def _refuse_mixtures(old: Side, new: Side, against_log: bool) -> None:
    def listed(kind: str) -> str:
        old_values, new_values = (printable(" and ".join(sorted(getattr(side, kind))), 80) for side in (old, new))
        return f"{old.label} has {old_values}, and {new.label} has {new_values}"

    if shared := {path.resolve() for path in old.paths} & {path.resolve() for path in new.paths}:
        if len(old.paths) > 1 or len(new.paths) > 1:
            raise UsageError(f"{min(shared)} is on both sides; each launch must be either old or new")
    if len(old.ranks | new.ranks) > 1:
        raise UsageError(f"rank counts cannot be mixed: {listed('ranks')}")
    timings = old.timings | new.timings
    is_log_and_run = len(old.timings) == len(new.timings) == 1 and len(timings) == 2 and "imported" in timings
    if against_log and (not is_log_and_run or "emulated" in timings):
        raise UsageError(f"--against-log takes one imported log and one timed run: {listed('timings')}")
    if len(timings) > 1 and not against_log:
        hint = "; --against-log sets an imported log against a run" if is_log_and_run else ""
        raise UsageError(f"timing kinds cannot be mixed: {listed('timings')}{hint}")


def _align(log: Side, run: Side, variant: str | None) -> tuple[Side, Side]:
    """Both sides cut down to the problems that they share, under the run's identities. Logs have no memory axis."""
    logged = {axes: history for (_, axes, _), history in log.cases.items()}
    variant = variant or next((name for _, _, name in log.cases), "")
    ran = {
        key: history
        for key, history in run.cases.items()
        if key[0] == "allreduce" and (history.launches or history.fault)
    }
    present = list(dict.fromkeys(name for _, _, name in ran))
    if variant not in present:
        choices = printable(list_label(present, 40)) or "none"
        raise UsageError(f"{run.label} ran no allreduce variant {printable(variant)}; choose --variant from: {choices}")
    matched: dict[Identity, History] = {}
    for key in ran:
        problem = tuple(axis for axis in key[1] if axis[0] != "memory")
        if key[2] == variant and problem in logged:
            matched[key] = logged[problem]
    if not matched:
        raise UsageError("the log and the run have no size, type and operation in common")
    return replace(log, cases=matched), replace(run, cases={key: ran[key] for key in matched})

"""Which variant to choose: the fastest on each problem, with those that cannot be told from it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tilemark.suite.records import Axes
from tilemark.suite.records.cases import Case
from tilemark.suite.report.study import AUTO, Group, fastest, problems, speedup

# Two medians are tied when they are this close, or within two standard errors of their difference.
TIE = 0.02


@dataclass(frozen=True)
class Stretch:
    """Consecutive problems on every one of which all of `winners` are fastest or tied.

    The other fields hold an entry for each problem that has one.
    """

    positions: tuple[Axes, ...]
    winners: tuple[str, ...]
    times_us: tuple[float, ...]
    baselines: tuple[str, ...]
    speedups: tuple[float, ...]


def is_ranked(group: Group) -> bool:
    """Whether the variants are rivals with meaningful times. Those of p2p are different operations."""
    return group.timing != "emulated" and group.benchmark != "p2p" and len({case.variant for case in group.timed}) > 1


def leading_cases(rivals: Iterable[Case]) -> list[Case]:
    """The fastest, then those tied with it."""
    timed = sorted((case for case in rivals if case.median_us), key=lambda case: case.median_us)
    return [
        case
        for case in timed
        if case.median_us / timed[0].median_us - 1 <= max(TIE, 2 * math.hypot(case.error, timed[0].error))
    ]


def leaders(rivals: Sequence[Case]) -> list[str]:
    return [case.variant for case in leading_cases(rivals)]


def ranges[Place, Name](
    contests: Mapping[Place, list[Case]], lead: Callable[[list[Case]], list[Name]], joins: Callable[[Name], bool]
) -> list[tuple[list[Name], dict[Place, list[Case]]]]:
    """Join neighbouring contests while a leader that `joins` leads in all of them, or their leaders are the same."""
    joined: list[tuple[list[Name], dict[Place, list[Case]]]] = []
    for place, rivals in contests.items():
        leading = lead(rivals)
        lasting = [name for name in joined[-1][0] if name in leading] if joined else []
        if any(map(joins, lasting)) or lasting == leading != []:
            joined[-1][0][:] = lasting
            joined[-1][1][place] = rivals
        elif leading:
            joined.append((leading, {place: rivals}))
    return joined


def stretches(group: Group) -> list[Stretch]:
    """The winners of one run's group. Allreduce sizes join into a range for as long as some variant leads on all."""
    contests = problems(group)
    if group.benchmark == "allreduce":
        # `auto` follows the leader from size to size, so it alone does not hold a range together.
        joined = ranges(contests, leaders, lambda name: name != AUTO)
    else:
        joined = [(leading, {place: rivals}) for place, rivals in contests.items() if (leading := leaders(rivals))]
    return [
        Stretch(
            tuple(members),
            tuple(winners),
            tuple(best.median_us for rivals in members.values() if (best := fastest(rivals))),
            tuple(best.variant for rivals in members.values() if (best := fastest(rivals, baseline=True))),
            tuple(ratio for rivals in members.values() if (ratio := speedup(rivals))),
        )
        for winners, members in joined
    ]

"""What a model should use: for each layer and range of token counts, the fastest recipe and algorithm."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilemark.suite.records import Axes
from tilemark.suite.records.cases import Case, group_by
from tilemark.suite.records.labels import UNQUANTISED, recipe_label
from tilemark.suite.report.study import AUTO, Group, fastest
from tilemark.suite.report.winners import leading_cases, ranges


class Choice(NamedTuple):
    recipe: str
    variant: str


@dataclass(frozen=True)
class Advice:
    """Consecutive token counts of one layer, at every one of which all of `winners` are fastest or tied.

    A winner's value is its recipe's largest error there, or None. `speedups` are the first winner's over the vendors'
    fastest path in any recipe, exactly 1 where the two are tied; `vendors` are those paths.
    """

    layer: Axes
    tokens: tuple[int, ...]
    winners: dict[Choice, float | None]
    times_us: tuple[float, ...]
    vendors: tuple[Choice, ...]
    speedups: tuple[float, ...]


def _choice(case: Case) -> Choice:
    """The unquantised baseline runs beside every recipe, and is an instance of none."""
    return Choice(UNQUANTISED if case.variant == UNQUANTISED else recipe_label(case.fields), case.variant)


def _leaders(rivals: Sequence[Case]) -> list[Choice]:
    """`auto` only repeats another leader of its recipe, if there is one."""
    choices = list(dict.fromkeys(map(_choice, leading_cases(rivals))))
    named = {choice.recipe for choice in choices if choice.variant != AUTO}
    return [choice for choice in choices if choice.variant != AUTO or choice.recipe not in named]


def _error(choice: Choice, contests: Sequence[list[Case]]) -> float | None:
    errors = (case.number("recipe_error") for rivals in contests for case in rivals if _choice(case) == choice)
    return max((error for error in errors if not math.isnan(error)), default=None)


def _speedup(winner: Case, vendor: Case) -> float:
    return 1.0 if len(leading_cases([winner, vendor])) == 2 else vendor.median_us / winner.median_us


def _advice(layer: Axes, winners: list[Choice], contests: dict[int, list[Case]]) -> Advice:
    rounds = list(contests.values())
    firsts = [best for rivals in rounds if (best := fastest(case for case in rivals if _choice(case) == winners[0]))]
    vendors = [fastest(rivals, baseline=True) for rivals in rounds]
    return Advice(
        layer,
        tuple(contests),
        {choice: _error(choice, rounds) for choice in winners},
        tuple(case.median_us for case in firsts),
        tuple(dict.fromkeys(_choice(vendor) for vendor in vendors if vendor)),
        tuple(_speedup(first, vendor) for first, vendor in zip(firsts, vendors, strict=True) if vendor),
    )


def advise(group: Group) -> Iterator[Advice]:
    """For one run's group. Grouped products are left out: their rows are not tokens."""
    dense = [case for case in group.timed if len(case.only("model", "layer", "m")) == 3 and not case.only("groups")]
    if group.timing == "emulated" or len(set(map(_choice, dense))) < 2:
        return
    for layer, cases in group_by(dense, lambda case: case.only("model", "layer", "tp", "n", "k")).items():
        contests = dict(sorted(group_by(cases, lambda case: int(case.fields["m"])).items()))
        for winners, members in ranges(contests, _leaders, lambda _: True):
            yield _advice(layer, winners, members)

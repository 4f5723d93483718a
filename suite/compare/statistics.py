"""How large each change in time is, and how sure we can be of it. docs/compare.md explains the method.

All spreads are of the logarithm of time, so they are relative.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import exp, fsum, log, sqrt
from statistics import fmean, median

from scipy.special import stdtrit

from tilemark.suite.records.cases import group_by

FALSE_ALARM_RATE = 0.05
MIN_EFFECT = 0.05
LAUNCH_NOISE = 0.015
# An eager call is paced by the host, whose scheduling and placement vary far more than a GPU does.
EAGER_NOISE_FACTOR = 4

# How far the assumed and the typical noise are trusted, as degrees of freedom added to a case's own.
_EXPECTED_FREEDOM = 30
_WIDEST_REACH = 20.0


@dataclass(frozen=True, slots=True)
class Launch:
    """One launch's median for a case, and the standard error that its own samples give it."""

    median_us: float
    error: float
    eager: bool = False


@dataclass(frozen=True, slots=True)
class Change:
    """New time over old. `low` to `high` holds for all the cases of a comparison at once.

    `bound` is the factor, either way, that this case's change stays within when it is considered alone.
    """

    old_us: float
    new_us: float
    low: float
    high: float
    bound: float

    @property
    def ratio(self) -> float:
        return self.new_us / self.old_us


Pair = tuple[Sequence[Launch], Sequence[Launch]]


@dataclass(frozen=True, slots=True)
class _Observed:
    """Each side's mean, and the variance between launches with its degrees of freedom, which may be none."""

    old: float
    new: float
    variance: float
    freedom: int


def changes(pairs: Sequence[Pair], families: Sequence[Hashable], launch_noise: float) -> list[Change]:
    """The change for each pair of old and new launches. Cases of one family are expected to be about as noisy."""
    observed = [_observe(*pair) for pair in pairs]
    kin = group_by(zip(families, observed, strict=True), lambda member: member[0])
    typical = {family: _typical_variance([seen for _, seen in members]) for family, members in kin.items()}
    reaches = {
        freedom: stdtrit(
            _EXPECTED_FREEDOM + freedom, [1 - FALSE_ALARM_RATE / len(pairs), 1 - FALSE_ALARM_RATE]
        ).tolist()
        for freedom in {seen.freedom for seen in observed}
    }
    found = []
    for (old, new), family, seen in zip(pairs, families, observed, strict=True):
        assumed = fmean(
            (launch_noise * (EAGER_NOISE_FACTOR if launch.eager else 1)) ** 2 + launch.error**2
            for launch in (*old, *new)
        )
        # A few launches can agree by chance, so what they show may raise the noise but never lower it.
        variance = max(assumed, typical[family], seen.variance)
        error = sqrt(variance * (1 / len(old) + 1 / len(new)))
        reach, own_reach = (min(quantile * error, _WIDEST_REACH) for quantile in reaches[seen.freedom])
        shift = seen.new - seen.old
        found.append(
            Change(exp(seen.old), exp(seen.new), exp(shift - reach), exp(shift + reach), exp(abs(shift) + own_reach))
        )
    return found


def _observe(old: Sequence[Launch], new: Sequence[Launch]) -> _Observed:
    sides = [[log(launch.median_us) for launch in side] for side in (old, new)]
    means = [fmean(side) for side in sides]
    squares = fsum((value - mean) ** 2 for side, mean in zip(sides, means, strict=True) for value in side)
    freedom = len(old) + len(new) - 2
    return _Observed(means[0], means[1], squares / max(freedom, 1), freedom)


def _typical_variance(family: Sequence[_Observed]) -> float:
    """The median of the cases' variances, each scaled by the median of its chi-squared distribution to be unbiased."""
    unbiased = [seen.variance / (1 - 2 / (9 * seen.freedom)) ** 3 for seen in family if seen.freedom]
    return median(unbiased or [0.0])


def verdict(change: Change, min_effect: float) -> str:
    if change.low > 1 and change.ratio >= 1 + min_effect:
        return "slower"
    if change.high < 1 and change.ratio <= 1 / (1 + min_effect):
        return "faster"
    return "same" if change.bound < 1 + min_effect else "unclear"

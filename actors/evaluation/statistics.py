"""What a sample of returns says about their mean.

Student's interval alone covers far less than it claims when a rare episode is far worse than the others,
since a sample often lacks it. So these functions also take the range of all returns that a run has seen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

Interval = tuple[float, float] | None
Range = tuple[float, float] | None
"""The lowest and the highest return, if there has been any."""

ALPHA = 0.05
_OUTLIER_DEVIATIONS = 2.0  # beyond the sample's own extreme
_STRETCH = 1.25
# A betting test tries these shares of its wealth as stakes, and splits its alpha among them.
_STAKES, _STAKE_WEIGHTS = 0.98 * 0.5 ** np.arange(8), 0.5 ** np.arange(1, 9)


class Estimate(NamedTuple):
    mean: float
    deviation: float
    episodes: int

    @classmethod
    def of(cls, values: Sequence[float], least_deviation: float = 0.0) -> Self:
        mean = math.fsum(values) / len(values)
        deviation = math.dist(values, [mean] * len(values)) / math.sqrt(max(1, len(values) - 1))
        return cls(mean, max(deviation * (deviation > 1e-12 * abs(mean)), least_deviation), len(values))

    @property
    def standard_error(self) -> float:
        return self.deviation / math.sqrt(self.episodes)

    def is_within(self, relative_error: float) -> bool:
        return self.standard_error <= relative_error * max(abs(self.mean), self.deviation)


def widened(seen: Range, values: Sequence[float] | None) -> Range:
    every = [*(seen or ()), *(values or ())]
    return (min(every), max(every)) if every else None


def carried_over(seen: Range, values: Sequence[float] | None) -> Range:
    """The range for other instances of a simulator. If their returns lie wholly outside, it moves to them."""
    if seen and values and (min(values) > seen[1] or max(values) < seen[0]):
        seen = max(values) - (seen[1] - seen[0]), max(values)
    return widened(seen, values)


def confidence_interval(values: Sequence[float], seen: Range = None) -> Interval:
    """Of the mean, at 95%. One value gives none."""
    return _interval(values, *_outliers(values, seen))


def paired_interval(first: Sequence[float], second: Sequence[float], seen: Range = None) -> Interval:
    """Of the mean of `first - second`. Either side may have a disaster or a windfall still to come."""
    (first_fall, first_rise), (second_fall, second_rise) = _outliers(first, seen), _outliers(second, seen)
    differences = [a - b for a, b in zip(first, second, strict=True)]
    return _interval(differences, max(first_fall, second_rise), max(first_rise, second_fall))


def _outliers(values: Sequence[float], seen: Range) -> tuple[float, float]:
    """How far below and above the mean the range reaches, or 0 where the sample's own spread explains it."""
    mean, deviation, _ = Estimate.of(values)
    (low, high), slack = seen or (mean, mean), _OUTLIER_DEVIATIONS * deviation
    return (mean - low) * (low < min(values) - slack), (high - mean) * (high > max(values) + slack)


def _interval(values: Sequence[float], fall: float, rise: float) -> Interval:
    """Student's, with each end as if one more episode had been the most extreme on that side.

    With that episode stretched a little, returns of only two values get close to the exact interval of
    Clopper and Pearson: if n episodes are all alike, about 3.7 in n may still be of the extreme kind.
    """
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    t, plain = float(stdtrit(len(values) - 1, 1 - ALPHA / 2)), Estimate.of(values)
    low = Estimate.of([*values, plain.mean - _STRETCH * max(fall, plain.mean - min(values))])
    high = Estimate.of([*values, plain.mean + _STRETCH * max(rise, max(values) - plain.mean)])
    return (
        min(each.mean - t * each.standard_error for each in (plain, low)),
        max(each.mean + t * each.standard_error for each in (plain, high)),
    )


def median_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The sign test's, along the first axis: at least 95% for any distribution. It takes six values."""
    count = len(values)
    tails = np.cumsum([math.comb(count, k) / 2**count for k in range(count)])
    rank, ordered = int((tails <= ALPHA / 2).sum()), np.sort(values, axis=0)
    return (ordered[rank - 1], ordered[-rank]) if rank else None


def episodes_to_prove(values: Sequence[float], level: float, lowest: float, alpha: float) -> float:
    """How many episodes like these show that the mean is above `level`, if none can be below `lowest`.

    This is a test by betting: each episode multiplies a gambler's wealth, by a factor that is at most 1 on
    average if the mean is at most `level`. By Ville's inequality the wealth then reaches 1/alpha with a
    chance of at most alpha, however often one looks.
    """
    if lowest >= level:
        return 0.0
    growth = np.log1p(np.outer(_STAKES, np.subtract(values, level) / (level - lowest))).mean(axis=1)
    rate = (growth / -np.log(alpha * _STAKE_WEIGHTS)).max()
    return 1 / rate if rate > 0 else math.inf

"""Seeded simulations of how often an interval holds the true value. `pytest -s` prints the shares."""

import numpy as np
import pytest

from raybow.actors.evaluation.statistics import (
    carried_over,
    confidence_interval,
    median_interval,
    paired_interval,
)

TRIALS = 1_000
# How to draw returns, their mean, and the range that training has seen.
RETURNS = {
    "normal": (lambda rng, size: rng.normal(100, 10, size), 100, None),
    "early failures": (lambda rng, size: np.where(rng.random(size) < 0.05, 20, 500), 476, (20, 500)),
    "disaster": (lambda rng, size: np.where(rng.random(size) < 0.005, -1_000, 1), -4.005, (-1_000, 1)),
}


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("kind", RETURNS)
def test_a_mean_and_a_paired_difference_are_covered(kind):
    (draw, mean, seen), rng, shares = RETURNS[kind], np.random.default_rng(0), {}
    for episodes in (4, 16, 60, 100, 300, 600):
        samples, luck = draw(rng, (TRIALS, episodes)), rng.normal(0, 5, (TRIALS, episodes))
        alone = (confidence_interval(sample, seen) for sample in samples.tolist())
        lucky = seen and (seen[0] - 15, seen[1] + 15)
        pairs = list(zip((samples + luck).tolist(), luck.tolist(), strict=True))
        shares[episodes] = (
            coverage(alone, mean),
            coverage((paired_interval(ours, theirs, lucky) for ours, theirs in pairs), mean),
            coverage((paired_interval(theirs, ours, lucky) for ours, theirs in pairs), -mean),
        )
    print(kind, {episodes: np.round(each, 3).tolist() for episodes, each in shares.items()})
    assert np.min(list(shares.values())) >= 0.93


@pytest.mark.parametrize("kind", RETURNS)
def test_the_band_over_seeds_covers_their_median_or_is_not_given(kind):
    """A seed's point is the mean of an evaluation's episodes."""
    draw, rng = RETURNS[kind][0], np.random.default_rng(0)
    truth = np.median(draw(rng, (20_000, 16)).mean(axis=1))
    assert median_interval(np.arange(5)) is None
    bands = [median_interval(draw(rng, (seeds, TRIALS, 16)).mean(axis=2)) for seeds in (6, 9, 20)]
    shares = [coverage(zip(*band, strict=True), truth) for band in bands]
    print(kind, shares)
    assert min(shares) >= 0.93


def test_well_behaved_returns_pay_little_and_pairing_still_cancels_shared_luck():
    rng = np.random.default_rng(0)
    training, returns = rng.normal(size=5_000), rng.normal(size=100).tolist()
    seen = training.min(), training.max()
    assert np.ptp(confidence_interval(returns, seen)) < 1.2 * 2 * 1.984 * np.std(returns) / 10
    assert paired_interval([x + 0.01 for x in returns], returns, seen) == pytest.approx((0.01, 0.01))


def test_a_steady_lead_needs_about_four_episodes_for_each_time_that_it_fits_into_the_range():
    assert paired_interval([10.0] * 16, [7.0] * 16, (0, 10))[0] > 0
    assert paired_interval([10.0] * 16, [9.0] * 16, (0, 10))[0] < 0
    assert paired_interval([10.0] * 40, [9.0] * 40, (0, 10))[0] > 0
    assert confidence_interval([1.0]) is None


def test_a_range_moves_to_instances_whose_returns_lie_elsewhere():
    assert carried_over((0, 100), [1_000, 1_010]) == (910, 1_010)
    assert carried_over((0, 100), [90, 120]) == (0, 120)

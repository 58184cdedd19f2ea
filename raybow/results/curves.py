"""The arithmetic of the report's curves: thinning one run's, and summing up several seeds'."""

from typing import NamedTuple

import numpy as np

MOST_POINTS = 300
_RESAMPLES = 1_000


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None


def thinned(x: np.ndarray, y: np.ndarray) -> Curve:
    """Leaves out the gaps. Of a long curve, it keeps the means of equal stretches."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) <= MOST_POINTS:
        return Curve(x, y)
    edges = np.linspace(0, len(x), MOST_POINTS + 1).astype(int)
    x, y = (np.add.reduceat(values, edges[:-1]) / np.diff(edges) for values in (x, y))
    return Curve(x, y)


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half along the first axis. A value that straddles a quartile counts in part."""
    shares = np.diff(np.linspace(0, 1, len(values) + 1).clip(0.25, 0.75)) * 2
    return np.tensordot(shares, np.sort(values, axis=0), 1)


def across_seeds(curves: list[Curve]) -> Curve:
    """The interquartile mean and its 95% bootstrap interval, over the stretch that every seed has covered."""
    curves = [curve for curve in curves if len(curve.x)] or curves[:1]
    if len(curves) == 1:
        return curves[0]
    # A seed that ends before another has begun is held at its last value up to there.
    start = max(curve.x[0] for curve in curves)
    stop = max(start, min(curve.x[-1] for curve in curves))
    x = np.linspace(start, stop, max(len(curve.x) for curve in curves) if stop > start else 1)
    seeds = np.array([np.interp(x, curve.x, curve.y) for curve in curves])
    draws = np.random.default_rng(0).integers(len(seeds), size=(_RESAMPLES, len(seeds)))
    low, high = np.percentile([interquartile_mean(seeds[draw]) for draw in draws], [2.5, 97.5], axis=0)
    return Curve(x, interquartile_mean(seeds), (low, high))

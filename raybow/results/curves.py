"""The arithmetic of the report's curves: thinning one run's, and summing up several seeds'."""

from typing import NamedTuple

import numpy as np

from raybow.actors.evaluation.statistics import median_interval

MOST_POINTS = 300


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None
    seeds: np.ndarray | None = None  # their own curves, where they are too few for a band


def thinned(x: np.ndarray, y: np.ndarray) -> Curve:
    """Leaves out the gaps. Of a long curve, it keeps the means of equal stretches."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) <= MOST_POINTS:
        return Curve(x, y)
    edges = np.linspace(0, len(x), MOST_POINTS + 1).astype(int)
    x, y = (np.add.reduceat(values, edges[:-1]) / np.diff(edges) for values in (x, y))
    return Curve(x, y)


def across_seeds(curves: list[Curve]) -> Curve:
    """The median and its 95% interval, over the stretch that every seed has covered."""
    curves = [curve for curve in curves if len(curve.x)] or curves[:1]
    if len(curves) == 1:
        return curves[0]
    # A seed that ends before another has begun is held at its last value up to there.
    start = max(curve.x[0] for curve in curves)
    stop = max(start, min(curve.x[-1] for curve in curves))
    x = np.linspace(start, stop, max(len(curve.x) for curve in curves) if stop > start else 1)
    seeds = np.array([np.interp(x, curve.x, curve.y) for curve in curves])
    band = median_interval(seeds)
    return Curve(x, np.median(seeds, axis=0), band, None if band else seeds)

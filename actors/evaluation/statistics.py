"""Means of episodes' returns, with their intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Self

Interval = tuple[float, float] | None


def confidence_interval(values: Sequence[float]) -> Interval:
    """Student's, at 95%. One value gives none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - margin, fmean(values) + margin


@dataclass(frozen=True)
class Figure:
    mean: float
    interval: Interval
    episodes: int
    info: dict[str, float]


@dataclass(frozen=True)
class Baseline:
    """How a baseline did on the seeds on which a policy was scored."""

    mean: float
    interval: Interval
    difference: float
    """The policy's return less the baseline's."""
    difference_interval: Interval
    """From the differences episode by episode, so the luck that both had cancels out."""
    info: dict[str, float]

    @classmethod
    def against(cls, policys: Sequence[float], own: Sequence[float], info: dict[str, float]) -> Self:
        differences = [a - b for a, b in zip(policys, own, strict=True)]
        return cls(
            fmean(own), confidence_interval(own), fmean(differences), confidence_interval(differences), info
        )

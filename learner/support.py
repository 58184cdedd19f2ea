"""Finds the head's bounds when they are `auto`."""

import numpy as np

from raybow.common.config import AgentConfig

_RETURN_MARGIN = 1.5
_GROWTH = 1.25
_TOLERATED_SHARE = 0.005
_NARROWEST = 1e-6
_OTHER_SIDE = 0.15

NEAR = 0.8
"""A target whose mean passes this share of a bound is close to it."""


def fit_bounds(
    agent: AgentConfig,
    bounds: np.ndarray,
    returns: np.ndarray,
    pressure: np.ndarray,
    *,
    shifted: bool = False,
    timed: bool = False,
) -> np.ndarray:
    """Bounds that hold `returns [2]`, the lowest and highest n-step return, with a margin. They never shrink.

    `pressure [2]` is, for each bound, the larger of the share of the targets' mass that was clipped there
    and the share of the targets that came close. A bound under pressure moves out by a quarter.

    What a shift or a baseline leaves of a return may lie beyond 0, so with `shifted` no bound stays there.
    With `timed`, the discount is not per step, and so limits no return.
    """
    grown = np.where(pressure > _TOLERATED_SHARE, _GROWTH, 1) * bounds
    if (
        agent.discount < 1 and not timed
    ):  # No return lies farther out, so only values that run away would press on.
        farthest = np.maximum(np.abs(bounds), 2 * np.abs(returns).max() / (1 - agent.discount))
        grown = np.clip(grown, -farthest, farthest)
    if shifted:
        farthest = _OTHER_SIDE * np.abs([*grown, *_RETURN_MARGIN * returns]).max()
        grown = np.array([min(grown[0], -farthest), max(grown[1], farthest)])
    low = min(grown[0], _RETURN_MARGIN * returns[0], 0) if agent.v_min == "auto" else agent.v_min
    high = max(grown[1], _RETURN_MARGIN * returns[1], 0) if agent.v_max == "auto" else agent.v_max
    if high <= low:  # No reward yet, or a fixed bound lies beyond all of them.
        width = max(abs(low), abs(high), _NARROWEST)
        low, high = (low, low + width) if agent.v_max == "auto" else (high - width, high)
    return np.array([low, high], np.float32) + 0  # The sum turns -0 into 0.

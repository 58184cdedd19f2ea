"""The latest few observations of each of N environments."""

import numpy as np

from raybow.common.specs import Observations


def push_frames(
    stacks: Observations | None, frames: Observations, first: np.ndarray, depth: int
) -> Observations:
    """Returns new stacks `[N, depth, ...]` that end in `frames`. An episode's first frame fills its stack."""
    if stacks is None or depth == 1:
        return {name: np.repeat(frame[:, None], depth, axis=1) for name, frame in frames.items()}
    pushed = {
        name: np.concatenate([stacks[name][:, 1:], frame[:, None]], axis=1) for name, frame in frames.items()
    }
    for name, frame in frames.items():
        pushed[name][first] = frame[first, None]
    return pushed

"""What a policy carries from step to step."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from raybow.common.specs.env_spec import Observations


class State(NamedTuple):
    stacks: Observations  # [N, stack, *entry.shape], the latest frames
    memory: np.ndarray
    """`[N, state_size]`: the core's state, and then the previous action's numbers plus 1. All 0 at first."""


def stacked(
    names: Iterable[str],
    depth: int,
    observation: Observations,
    first: np.ndarray,
    before: Observations | None,
) -> Observations:
    """The stacks `before`, moved on by one frame. An episode's first frame fills its whole stack."""
    if depth == 1:
        return {name: observation[name][:, None] for name in names}
    if before is None:
        return {name: np.repeat(observation[name][:, None], depth, axis=1) for name in names}
    stacks = {}
    for name in names:
        stacks[name] = np.concatenate([before[name][:, 1:], observation[name][:, None]], axis=1)
        stacks[name][first] = observation[name][first, None]
    return stacks


def forgotten(memory: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The memory, with that of the streams that start an episode wiped."""
    return np.where(first[:, None], np.float32(0), memory) if memory.size else memory

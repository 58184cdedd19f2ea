"""Random actions for exploration: which ones, and how long they are held."""

import numpy as np

from raybow.actors.sources.protocol import Turns
from raybow.common.specs.action_masks import MaskFormat


class HeldActions:
    """A stream holds a random action for a heavy-tailed number of its turns (Dabney et al., 2021)."""

    def __init__(self, masks: MaskFormat, streams: int) -> None:
        self._masks = masks
        self._held = np.zeros((streams, *masks.actions.shape), np.int32)
        self._forced = self._held - 1  # the parts of those that are forced
        self._turns_left = np.zeros(streams, np.int64)

    def choose(
        self, rng: np.random.Generator, turns: Turns, chance: np.ndarray | float, longest: np.ndarray | int
    ) -> np.ndarray:
        """Each row's forced action, or -1. With probability `chance`, a stream starts holding a new one."""
        at, rows = turns.streams, len(turns.streams)
        left, starting = self._turns_left[at], rng.random(rows) < chance
        forced = np.full((rows, *self._masks.actions.shape), -1, np.int32)
        if holds := np.count_nonzero(left):
            left *= ~turns.steps.first & self._masks.allows(turns.legal, self._held[at])
            holding = left > 0
            forced[holding], starting = self._forced[at[holding]], starting & ~holding
        if count := np.count_nonzero(starting):
            self._held[at[starting]] = actions = random_actions(rng, self._masks, turns.legal[starting])
            self._forced[at[starting]] = forced[starting] = some_parts(rng, actions)
            left[starting] = rng.zipf(2, count)
            np.minimum(left, longest, out=left, where=starting)
        if holds or count:
            self._turns_left[at] = np.maximum(0, left - 1)
        return forced


def random_actions(rng: np.random.Generator, masks: MaskFormat, legal: np.ndarray) -> np.ndarray:
    """A continuous part takes a bound half of the time, since that moves a system farthest."""
    numbers = masks.random(rng, legal)
    if any(continuous := masks.actions.continuous):
        at_a_bound = continuous & (rng.random(numbers.shape) < 0.5)
        highest = np.broadcast_to(masks.actions.levels, numbers.shape)[at_a_bound] - 1
        numbers[at_a_bound] = highest * rng.integers(2, size=len(highest))
    return numbers


def some_parts(rng: np.random.Generator, actions: np.ndarray) -> np.ndarray:
    """Keeps from one to all of each action's parts, with a share that is uniform on a log scale.

    Few show what a part does among good others, and many find what lies far from the present policy.
    """
    if actions.ndim == 1:
        return actions
    rows, parts = actions.shape
    kept = (parts + 1) ** rng.random((rows, 1))
    return np.where(rng.permuted(np.tile(np.arange(1, parts + 1), (rows, 1)), axis=1) <= kept, actions, -1)

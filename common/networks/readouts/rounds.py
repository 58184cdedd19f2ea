"""Deals an action's parts into the rounds in which they are chosen."""

from collections import defaultdict

import numpy as np
import tensorflow as tf

from raybow.common.specs.action_masks import MaskFormat

# Each round costs about a second of compiling. These numbers shape stored networks.
_DISCRETE_ROUNDS, _CONTINUOUS_ROUNDS = 8, 3
_MOST_WAVES = 16


class Round:
    """Parts that are chosen at once. Each has `slots` places, of which a smaller one leaves some empty."""

    def __init__(self, masks: MaskFormat, parts: list[int]) -> None:
        actions = masks.actions
        sizes = np.take(actions.sizes, parts)[:, None]
        self.parts, self.slots = parts, int(sizes.max())
        self.continuous = actions.continuous[parts[0]]
        self.empty = (np.arange(self.slots) >= sizes).astype(np.float32)
        self.columns = np.cumsum([0, *actions.sizes])[parts, None] + np.minimum(range(self.slots), sizes - 1)
        """`[parts, slots]`: where each value stands among those of all parts."""
        self._waves = _waves(self.slots) if self.continuous else None
        self._each = self.slots if self._waves is None else len(self._waves)
        self.size = len(parts) * self._each
        """How many numbers describe the scores of its parts."""

    def scores(self, numbers: tf.Tensor) -> tf.Tensor:
        """From `[B, size]` to `[B, parts, slots]`."""
        if self._waves is not None:
            numbers = tf.reshape(numbers, [-1, self._each]) @ self._waves
        return tf.reshape(numbers, [-1, len(self.parts), self.slots])

    def encode(self, chosen: tf.Tensor) -> tf.Tensor:
        """From `[B, parts]` to `[B, size]`."""
        rows = tf.one_hot(chosen, self.slots) if self._waves is None else tf.gather(self._waves.T, chosen)
        return tf.reshape(rows, [-1, self.size])


def _waves(bins: int) -> np.ndarray:
    """`[waves, bins]`: ever finer and flatter cosines, so what is learnt of a bin holds for those near it."""
    k = np.arange(1, min(bins, _MOST_WAVES + 1))[:, None]
    return (np.cos(np.pi * k * (np.arange(bins) + 0.5) / bins) / k**2).astype(np.float32)


def rounds_of(masks: MaskFormat) -> list[Round]:
    """Parts take the rounds in turn, so that neighbours are in different ones."""
    continuous = [] if masks.actions.fine else np.flatnonzero(masks.actions.continuous).tolist()
    dealt = _dealt(continuous, _CONTINUOUS_ROUNDS)
    if masks.joint or len(masks.parts) <= _DISCRETE_ROUNDS:  # By a joint mask, each part limits the next.
        dealt += _dealt(masks.parts.tolist(), len(masks.parts))
    else:
        alike = defaultdict(list)  # Parts of very different sizes would leave most slots empty.
        for part, size in zip(masks.parts.tolist(), masks.sizes, strict=True):
            alike[size.bit_length() // 2].append(part)
        for parts in alike.values():
            dealt += _dealt(parts, max(2, _DISCRETE_ROUNDS // len(alike)))
    return [Round(masks, parts) for parts in sorted(dealt)]


def _dealt(parts: list[int], rounds: int) -> list[list[int]]:
    return [parts[turn::rounds] for turn in range(min(rounds, len(parts)))]

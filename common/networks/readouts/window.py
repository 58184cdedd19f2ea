"""The stretch of each continuous part's range that the network looks at."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

_PACE = 1 / 250  # of an update
_REACH_IN_DEVIATIONS = 3.0
_LEAST_REACH = 2.5  # levels, or noise would never reach the next whole number


class Change(NamedTuple):
    """A place in the old window is `offset + factor * place` in the new one. Each is `[parts]`."""

    offset: tf.Tensor
    factor: tf.Tensor


class Window:
    """Turns the numbers of an action into *places*, which are -1 and 1 at its edges, and back.

    It starts as the whole range. It moves to what the policy uses, and exploration narrows with it, so the
    critic sees ever finer differences. Precision thus does not depend on how generous the bounds are.
    """

    def __init__(self, levels: np.ndarray) -> None:
        self._highest = np.float64(levels - 1)
        self._centre, self._reach = (tf.Variable(self._highest / 2, trainable=False) for _ in range(2))
        self.variables = {"centre": self._centre, "reach": self._reach}

    def places(self, numbers: tf.Tensor | np.ndarray) -> tf.Tensor:
        return tf.cast((tf.cast(numbers, tf.float64) - self._centre) / self._reach, tf.float32)

    def numbers(self, places: tf.Tensor) -> tf.Tensor:
        exact = self._centre + self._reach * tf.cast(places, tf.float64)
        return tf.cast(tf.minimum(tf.maximum(exact, 0), self._highest) + 0.5, tf.int32)

    def clipped(self, places: tf.Tensor) -> tf.Tensor:
        """To the action's bounds."""
        return tf.minimum(tf.maximum(places, self.places(0 * self._highest)), self.places(self._highest))

    def follow(self, places: tf.Tensor) -> Change:
        """Moves a little toward the policy's `[B, parts]`."""
        mean, variance = tf.nn.moments(places, axes=[0])
        narrower = tf.maximum(1 - _REACH_IN_DEVIATIONS**2 * variance, -1)
        reach = self._reach * tf.cast(1 - _PACE * narrower, tf.float64)
        reach = tf.minimum(tf.maximum(reach, _LEAST_REACH), self._highest / 2)
        centre = self._centre + self._reach * tf.cast(4 * _PACE * tf.clip_by_value(mean, -1, 1), tf.float64)
        centre = tf.clip_by_value(centre, reach, self._highest - reach)
        change = Change(*(tf.cast(x / reach, tf.float32) for x in (self._centre - centre, self._reach)))
        self._centre.assign(centre)
        self._reach.assign(reach)
        return change

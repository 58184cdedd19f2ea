"""What is measured of each update, for the metrics and for fitting the head's bounds."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.learner.rainbow import Loss
from raybow.learner.support import NEAR


class Measures(NamedTuple):
    """The shares are of the targets, at the lower and the upper bound."""

    loss: float
    value: float
    top_priority: float
    clipped_low: float
    clipped_high: float
    near_low: float
    near_high: float

    @property
    def pressure(self) -> np.ndarray:
        """`[2]`, on the lower and the upper bound. Of several updates, it is their mean."""
        shares = np.reshape([self.clipped_low, self.clipped_high, self.near_low, self.near_high], (2, 2, -1))
        return shares.mean(axis=2).max(axis=0)


def measure(loss: Loss, bounds: tf.Tensor) -> tf.Tensor:
    """The fields of `Measures`, in one vector."""
    (returns, probabilities), (low, high) = loss.targets, tf.unstack(bounds)
    rounding = 1e-5 * (high - low)
    means = loss.targets.mean
    rows = [
        means if loss.shift is None else means + loss.shift,
        tf.reduce_sum(tf.where(returns < low - rounding, probabilities, 0), axis=1),
        tf.reduce_sum(tf.where(returns > high + rounding, probabilities, 0), axis=1),
        tf.cast(means < NEAR * low, tf.float32),
        tf.cast(means > NEAR * high, tf.float32),
    ]
    totals = tf.reduce_sum(tf.stack(rows) * loss.weights, axis=1)
    value, *shares = tf.unstack(tf.math.divide_no_nan(totals, tf.reduce_sum(loss.weights)))
    return tf.stack([loss.mean, value, tf.reduce_max(loss.priorities), *shares])

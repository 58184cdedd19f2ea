"""A baseline for episodes that all end after the same number of steps."""

import numpy as np
import tensorflow as tf

from raybow.common.messages import prefixed
from raybow.common.networks.layers import Perceptron

_HIDDEN = (32,)
_PACE = 1 / 50  # of an update


class TimeBaseline:
    """What an average step pays, times the steps that are left. The head learns the rest of a return.

    Where the observation does not show the time, such an end would be noise as large as the return itself.
    The learner knows each step's time, and shapes the rewards by this potential (Ng et al., 1999).

    Acting needs no time, since all actions share the baseline. A small network estimates the steps that are
    left from the observation, only so that the values that a policy shows are whole returns.
    """

    def __init__(self, rng: np.random.Generator, inputs: int) -> None:
        self._estimator = Perceptron(rng, inputs, _HIDDEN, 1, normed=False)
        self.rate, self._most_left = (tf.Variable(x, trainable=False) for x in (0.0, 1.0))
        self.variables = prefixed("estimator/", self._estimator.variables)
        self.variables |= {"rate": self.rate, "most_left": self._most_left}

    def steps_left(self, features: tf.Tensor) -> tf.Tensor:
        """`[B]`, discounted, from the torso's features."""
        return self._most_left * (
            0.5 + self._estimator(tf.stop_gradient(tf.cast(features, tf.float32)))[:, 0]
        )

    def loss(self, estimated: tf.Tensor, steps_left: tf.Tensor) -> tf.Tensor:
        return ((estimated - steps_left) / self._most_left) ** 2

    def follow(self, surplus: tf.Tensor, steps_left: tf.Tensor) -> None:
        """`surplus` is what an average step has paid beyond the rate."""
        self.rate.assign_add(_PACE * surplus)
        self._most_left.assign(tf.maximum(self._most_left, tf.reduce_max(steps_left)))

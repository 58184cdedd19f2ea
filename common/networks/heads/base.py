"""What all heads have in common."""

import abc
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Distribution(NamedTuple):
    """A distribution of the return for each row of a batch."""

    returns: tf.Tensor  # [B, atoms]
    probabilities: tf.Tensor  # [B, atoms]

    @property
    def mean(self) -> tf.Tensor:
        return tf.reduce_sum(self.returns * self.probabilities, axis=1)


class Head(abc.ABC):
    """Reads `size` outputs for each action.

    The learner fits `bounds` to the returns that it sees. A head takes its scale from them, so that outputs
    of about 1 suit rewards of any size.
    """

    clips = False
    """Whether it cannot predict a return beyond its bounds."""

    def __init__(self, atoms: int) -> None:
        self.size = atoms
        self.bounds = tf.Variable([-1.0, 1.0], trainable=False)
        self.variables = {"bounds": self.bounds}

    @abc.abstractmethod
    def distribution(self, outputs: tf.Tensor) -> Distribution:
        """From outputs `[B, size]`."""

    @abc.abstractmethod
    def means(self, outputs: tf.Tensor) -> tf.Tensor:
        """The expected returns `[...]` of outputs `[..., size]`, in the units of the rewards."""

    def passed_on(self, distribution: Distribution) -> Distribution:
        """What a target takes over from the distribution of the state that follows."""
        return distribution

    def noise(self, outputs: tf.Tensor) -> tf.Tensor:
        """`[B]`: how large an error is ordinary, in the units of the rewards."""
        return self.unit() * tf.ones_like(outputs[:, 0])

    def jitter(self) -> tf.Tensor | float:
        """The deviation of the noise that an exploring actor adds to each action's value."""
        return 0.0

    def score_worth(self, growth: tf.Tensor) -> tf.Tensor:
        """What a score of 1 adds to a return. `growth` is learnt, and starts at 1."""
        return 0.3 * self.unit() * growth

    def follow(  # noqa: B027
        self, targets: Distribution, outputs: tf.Tensor, shift: tf.Tensor | None, weights: tf.Tensor
    ) -> None:
        """Called after each update, for a head that adapts to its targets. Those lack the `shift`."""

    def read_bounds(self) -> np.ndarray:
        """A variable's own `numpy` would pass them through any GPU, and so open it."""
        return tf.raw_ops.ReadVariableOp(resource=self.bounds.handle, dtype=tf.float32).numpy()

    def centre(self) -> tf.Tensor:
        """A return in the midst of those that it predicts."""
        return tf.reduce_mean(self.bounds)

    def unit(self) -> tf.Tensor:
        """What an output of 1 is worth, where outputs are returns. It is 1 for bounds of -10 and 10."""
        low, high = tf.unstack(self.bounds)
        return (high - low) / 20

"""The readouts for a table of actions."""

import tensorflow as tf

from raybow.common.networks import masks
from raybow.common.networks.heads.base import Head
from raybow.common.networks.readouts.base import (
    JITTER_DRAWS,
    Choice,
    Mask,
    Readout,
    Return,
    cross_entropy,
    jittered,
    trailing,
)
from raybow.common.networks.sets import Rows


class TableReadout(Readout):
    """A head's outputs for each action."""

    noise_size, shifts = 0, False

    def __init__(self, actions: int, head: Head, *, dueling: bool) -> None:
        self._head, self._dueling = head, dueling
        self.features, self.shape = actions, [actions, head.size]
        # Both dueling streams are one layer: its last `head.size` outputs are the state's value.
        self.size = (actions + dueling) * head.size
        self.variables: dict[str, tf.Variable] = {}

    def arrange(self, y: tf.Tensor, rows: Rows | None) -> tf.Tensor:
        y = tf.reshape(y, [-1, self.features + self._dueling, self._head.size])
        if not self._dueling:
            return y
        advantages, value = tf.split(y, [self.features, 1], axis=1)
        return advantages + (value - tf.reduce_mean(advantages, axis=1, keepdims=True))

    def choose(
        self, outputs: tf.Tensor, mask: Mask, forced: tf.Tensor | None = None, noise: tf.Tensor | None = None
    ) -> Choice:
        values, illegal = self._values(outputs), None if mask is None else masks.illegality(mask)
        best, legal_values = masks.best(values, illegal), masks.lowered(values, illegal, self._head.unit())
        free = masks.best(jittered(self._head, values, noise), illegal) if self.noise_size else best
        actions = free if forced is None else tf.where(forced < 0, free, forced)
        expected = self.expected(outputs, mask, actions)
        return Choice(actions, tf.not_equal(actions, best), values, legal_values, expected)

    def expected(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return:
        # A product, since the gradient of a gather is slow under XLA.
        return Return(tf.reduce_sum(outputs * self.encode(actions)[:, :, None], axis=1))

    def regret(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> tf.Tensor:
        values = self.choose(outputs, mask).legal_values
        return tf.reduce_max(values, axis=1) - tf.reduce_sum(values * self.encode(actions), axis=1)

    def departure(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
        return cross_entropy(self.choose(outputs, mask).legal_values / unit, self.encode(actions))

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(actions, self.features)

    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._head.means(outputs)


class AdvantageReadout(TableReadout):
    """A head's outputs for the best action, and one score for each action, which says how far it trails.

    Scores have a scale of their own. So their jitter is small where actions change little of a return.
    """

    shifts = True

    def __init__(self, actions: int, head: Head) -> None:
        super().__init__(actions, head, dueling=False)
        self.size, self.noise_size = head.size + actions, min(actions, JITTER_DRAWS)
        self.shape, self.variables = [self.size], {"log_scale": tf.Variable(0.0)}

    def arrange(self, y: tf.Tensor, rows: Rows | None) -> tf.Tensor:
        return y

    def expected(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return:
        shift = tf.reduce_sum(self._advantages(outputs) * self.encode(actions), axis=1)
        return Return(outputs[:, : self._head.size], shift)

    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._head.means(outputs[:, : self._head.size])[:, None] + self._advantages(outputs)

    def _advantages(self, outputs: tf.Tensor) -> tf.Tensor:
        scores = outputs[:, self._head.size :]
        return trailing(
            self._head, self.variables["log_scale"], tf.reduce_max(scores, 1, keepdims=True) - scores
        )

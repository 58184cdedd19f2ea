"""The readout for an action that points at a row of a set (Vinyals et al., 2015).

The head describes the return of the best legal action. Each row has a score for each combination of the
action's other parts, which says how far that choice trails.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.messages import prefixed
from raybow.common.networks import masks
from raybow.common.networks.heads.base import Head
from raybow.common.networks.layers import RowDense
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
from raybow.common.networks.row_tables import RowTable
from raybow.common.networks.sets import Rows
from raybow.common.specs.actions import Actions


class _Options(NamedTuple):
    head: tf.Tensor  # [B, head.size]
    numbers: tf.Tensor  # [B, rows, 1]
    legal: tf.Tensor  # [B, rows, combinations]
    advantages: tf.Tensor  # the same, with the illegal ones below all others


class PointerReadout(Readout):
    """Its outputs carry the rows' numbers and what is legal. It needs a mask only to lay its values out."""

    noise_size, shifts = JITTER_DRAWS, True

    def __init__(
        self, actions: Actions, table: RowTable, head: Head, rng: np.random.Generator, width: int
    ) -> None:
        self._actions, self._choices, self._head = actions, table.choices, head
        self._count, self._places = table.combinations, table.set.places
        self._own = (np.arange(len(actions.sizes)) == table.choices.part).astype(np.int32)
        self.size, self.shape = head.size + width, [None]
        self.features = max(1, self._places) + sum(actions.sizes) - actions.sizes[table.choices.part]
        self._key, self._score = RowDense(rng, width, width), RowDense(rng, width, self._count, gain=0.1)
        self.variables = {"log_scale": tf.Variable(0.0)}
        self.variables |= prefixed("key/", self._key.variables) | prefixed("score/", self._score.variables)

    def arrange(self, y: tf.Tensor, rows: Rows | None) -> tf.Tensor:
        assert rows is not None
        head, query = y[:, : self._head.size], y[:, None, self._head.size :]
        scores = self._score(tf.nn.relu(self._key(rows.codes) + query))
        return tf.concat([head, _flat(tf.concat([rows.choices, scores], axis=2))], axis=1)

    def shape_for(self, rows: Any) -> list[Any]:
        return [self._head.size + rows * (1 + 2 * self._count)]

    def choose(
        self, outputs: tf.Tensor, mask: Mask, forced: tf.Tensor | None = None, noise: tf.Tensor | None = None
    ) -> Choice:
        options = self._options(outputs)
        advantages = _flat(options.advantages)
        chosen = best = masks.best(advantages, masks.illegality(_flat(options.legal)))
        if forced is not None:
            allowed = _flat(self._matches(options, forced) * options.legal)
            chosen = masks.best(jittered(self._head, advantages, noise), masks.illegality(allowed))
            chosen = tf.where(tf.reduce_max(allowed, axis=1) > 0, chosen, best)
        numbers = tf.gather(options.numbers[:, :, 0], chosen // self._count, batch_dims=1)
        parts = tf.gather(self._choices.combinations, chosen % self._count) + numbers[:, None] * self._own
        values = advantages if mask is None else self._laid_out(options, tf.shape(mask)[1])
        values += self._head.means(options.head)[:, None]
        expected = Return(options.head, tf.gather(advantages, chosen, batch_dims=1))
        actions = tf.reshape(parts, [-1, *self._actions.shape])
        return Choice(actions, tf.not_equal(chosen, best), values, values, expected)

    def expected(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return:
        options = self._options(outputs)
        taken = self._matches(options, actions) * options.legal
        return Return(options.head, tf.reduce_sum(options.advantages * taken, axis=[1, 2]))

    def regret(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> tf.Tensor:
        return -tf.convert_to_tensor(self.expected(outputs, mask, actions).shift)

    def departure(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
        options = self._options(outputs)
        taken = _flat(self._matches(options, actions) * options.legal)
        return cross_entropy(_flat(options.advantages) / unit, taken, _flat(options.legal))

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        """Of a set in no order, a row's number says nothing."""
        parts = tf.unstack(tf.reshape(actions, [-1, len(self._own)]), axis=1)
        return tf.concat(
            [
                tf.one_hot(x, max(1, self._places)) * bool(self._places) if own else tf.one_hot(x, size)
                for x, size, own in zip(parts, self._actions.sizes, self._own, strict=True)
            ],
            axis=1,
        )

    def _options(self, outputs: tf.Tensor) -> _Options:
        head, rest = outputs[:, : self._head.size], outputs[:, self._head.size :]
        rows = tf.reshape(rest, [tf.shape(outputs)[0], -1, 1 + 2 * self._count])
        numbers, legal, scores = tf.split(rows, [1, self._count, self._count], axis=2)
        legal = tf.stop_gradient(legal)
        scores = tf.reshape(masks.lowered(_flat(scores), 1 - _flat(legal)), tf.shape(legal))
        gaps = tf.reduce_max(scores, axis=[1, 2], keepdims=True) - scores
        advantages = trailing(self._head, self.variables["log_scale"], gaps)
        return _Options(
            tf.ensure_shape(head, [None, self._head.size]), tf.cast(numbers, tf.int32), legal, advantages
        )

    def _matches(self, options: _Options, actions: tf.Tensor) -> tf.Tensor:
        """`[B, rows, combinations]`: 1 where each part is as in `actions`, or below 0 there."""
        wanted = tf.reshape(actions, [-1, 1, len(self._own)])
        row = wanted[:, :, self._choices.part, None]
        fits = tf.cast((wanted < 0) | tf.equal(wanted, self._choices.combinations), tf.float32) + self._own
        rows = tf.cast((row < 0) | tf.equal(row, options.numbers), tf.float32)
        return rows * tf.minimum(tf.reduce_min(fits, axis=2), 1)[:, None]

    def _laid_out(self, options: _Options, mask_width: tf.Tensor) -> tf.Tensor:
        """The advantages of each value of each part, with the best legal choice in the other parts."""
        legal, count = options.legal, self._choices.values(mask_width)
        floor = tf.reduce_min(options.advantages * legal, axis=[1, 2])[:, None] - self._head.unit()
        above = (options.advantages - floor[:, :, None]) * legal
        columns = tf.where(tf.reduce_max(legal, axis=2) > 0, options.numbers[:, :, 0], count)
        streams = tf.range(tf.shape(legal)[0])[:, None] + 0 * columns
        blank = tf.zeros([tf.shape(legal)[0], count + 1])
        rows = tf.tensor_scatter_nd_update(
            blank, tf.stack([streams, columns], 2), tf.reduce_max(above, axis=2)
        )
        combinations = tf.reduce_max(above, axis=1)[:, :, None]
        parts = [
            rows[:, :-1] if own else tf.reduce_max(combinations * np.eye(size, dtype=np.float32)[x], axis=1)
            for x, size, own in zip(self._choices.combinations.T, self._actions.sizes, self._own, strict=True)
        ]
        return floor + tf.concat(parts, axis=1)


def _flat(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [tf.shape(x)[0], -1])

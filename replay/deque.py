"""The latest values of a stream, kept in a ring of TensorFlow variables."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from raybow.replay.table import Table, session_op


class TFDeque(tf.Module):
    """Keeps the last `max_len` values of one dtype and shape, and reduces over them element by element.

    All but `data` have static shapes, so they compile under XLA. For a session, `add`, `extend` and
    `clear` return the op to run.
    """

    def __init__(self, max_len: int, dtype: Any, shape: Sequence[int] = (), name: str = "TFDeque") -> None:
        super().__init__(name="TFDeque")
        self._max_len = int(max_len)
        self._spec = tf.TensorSpec(shape, dtype, name="values")
        self._table = Table(self._spec, self._max_len, scope=name)
        # int64, because TensorFlow keeps int32 variables off the GPU.
        self._added = tf.Variable(0, dtype=tf.int64, trainable=False, name=f"{name}/added")

    @property
    def length(self) -> tf.Tensor:
        """How many values are held."""
        return tf.cast(tf.minimum(self._added, self._max_len), tf.int32)

    @property
    def data(self) -> tf.Tensor:
        """The values held, `[length, *shape]`, in storage order: the newest replaces the oldest."""
        return self._table.read(tf.range(self.length))

    def add(self, value: Any) -> tf.Operation | None:
        """Appends one value."""
        return self.extend(tf.expand_dims(tf.convert_to_tensor(value, self._spec.dtype), 0))

    def extend(self, values: Any) -> tf.Operation | None:
        """Appends `values`, of shape `[n, *shape]`, in order."""
        values = tf.convert_to_tensor(values, self._spec.dtype)
        if values.shape.rank == 0:
            raise ValueError("extend takes a batch of values; use add for a single one.")
        if values.shape.is_fully_defined() and values.shape[0] == 0:
            return session_op([])
        count = tf.shape(values, out_type=tf.int64)[0]
        # A scatter that names a row twice has no defined winner, so skip what would be overwritten.
        skipped = tf.maximum(count - self._max_len, 0)
        rows = (self._added + tf.range(skipped, count)) % self._max_len
        write = self._table.write(rows, values[skipped:])
        with tf.control_dependencies([rows]):
            return session_op([write, self._added.assign_add(count, read_value=False)])

    def clear(self) -> tf.Operation | None:
        """Forgets all values."""
        return session_op([self._added.assign(0, read_value=False)])

    def mean(self) -> tf.Tensor:
        """The mean, in the deque's dtype (integers round toward zero). The mean of nothing is 0."""
        dtype, length = self._spec.dtype, self.length
        rows = tf.range(self._max_len)
        held = tf.reshape(rows < length, [-1] + [1] * self._spec.shape.rank)
        # Narrow types would overflow in the sum.
        wide = tf.int64 if dtype.is_integer else tf.float32 if dtype.size < 4 else dtype
        values = tf.cast(self._table.read(rows), wide)
        total = tf.reduce_sum(tf.where(held, values, tf.zeros([], wide)), axis=0)
        count = tf.cast(tf.maximum(length, 1), wide)
        return tf.cast(tf.truncatediv(total, count) if dtype.is_integer else total / count, dtype)

    def max(self) -> tf.Tensor:
        """The maximum. That of nothing is the dtype's lowest value."""
        return self._extreme(tf.reduce_max, self._spec.dtype.min)

    def min(self) -> tf.Tensor:
        """The minimum. That of nothing is the dtype's highest value."""
        return self._extreme(tf.reduce_min, self._spec.dtype.max)

    def _extreme(self, reduce: Callable[..., tf.Tensor], if_empty: Any) -> tf.Tensor:
        length = self.length
        # Reading a held row more than once keeps the shape static and changes no extreme.
        values = self._table.read(tf.range(self._max_len) % tf.maximum(length, 1))
        return tf.where(length > 0, reduce(values, axis=0), tf.constant(if_empty, self._spec.dtype))

"""An action space as an exported model shows it: all of an action's values in one array."""

from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.specs.actions import Actions, digits


class ExportedActions:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self.shape = actions.leaves[0].shape if actions.container == "array" else (len(actions.sizes),)
        """The shape of one action. The parts of a dict or tuple stand in a row."""
        values = np.concatenate(
            actions.values, dtype=float if any(leaf.is_float for leaf in actions.leaves) else np.int64
        )
        narrow = values.dtype.kind == "f" and (values.astype(np.float32) == values).all()
        self.values = values.astype(np.float32) if narrow else values
        """The values of all parts, side by side."""
        self.starts = np.cumsum([0, *actions.sizes[:-1]], dtype=np.int32)
        """Where each part starts in `values`."""
        self.proposed = np.logical_and(actions.continuous, actions.fine)
        """The parts that may take values between those."""
        self._low, self._high = np.array([each for leaf in actions.leaves for each in leaf.bounds], float).T
        self._steps = (self._high - self._low) / np.maximum(np.subtract(actions.levels, 1), 1)
        self._whole = np.array([not leaf.is_float for leaf in actions.leaves for _ in leaf.low], float)

    def table(self) -> np.ndarray:
        """Each action of a table."""
        parts = digits(np.arange(self._actions.count), self._actions.sizes)
        return self.values[parts + self.starts].reshape(-1, *self.shape)

    def decode(self, numbers: tf.Tensor) -> tf.Tensor:
        """`Actions.decode`, in the graph."""
        if self._actions.is_table and self._actions.pointer is None:
            return tf.gather(self.table(), numbers)
        values = self._low + tf.cast(tf.reshape(numbers, [-1, len(self._low)]), tf.float64) * self._steps
        high = np.where(np.arange(len(self._high)) == self._actions.pointer, np.inf, self._high)
        values = tf.minimum(values + self._whole * (tf.round(values) - values), high)
        return tf.reshape(tf.cast(values, self.values.dtype), [-1, *self.shape])

    def numbers(self, played: np.ndarray) -> np.ndarray:
        """The indices of a batch of actions, or of the nearest."""
        parts = np.rint((played.reshape(len(played), -1) - self._low) / np.where(self._steps, self._steps, 1))
        parts = parts.clip(0, np.subtract(self._actions.levels, 1))
        return self._actions.joined(parts)

    def regrets(self, values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """By how much the numbers, each among its own values, trail the highest. Proposed parts have none."""
        starts = self.starts[: 1 if self._actions.is_table else None]
        chosen = ~self.proposed[: len(starts)]
        taken = np.take_along_axis(values, numbers.reshape(len(values), -1) * chosen + starts, axis=1)
        return (np.maximum.reduceat(values, starts, axis=1) - taken) * chosen

    def described(self) -> dict[str, Any]:
        """The actions as the JSON file beside an export lists them."""
        actions, description = self._actions, dict[str, Any]()
        if actions.is_table:
            description["actions"] = self.table().tolist()
        else:
            values = np.split(self.values, self.starts[1:])
            description["parts"] = [
                {"name": name, "values": own.tolist(), "takes_values_between": bool(between)}
                for name, own, between in zip(actions.names, values, self.proposed, strict=True)
            ]
        if actions.container != "array":
            description["action_parts"] = [
                {"key": leaf.key, "path": leaf.path, "shape": leaf.shape, "dtype": leaf.dtype}
                for leaf in actions.leaves
            ]
        return description

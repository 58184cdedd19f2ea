"""An action space as an exported model shows it: all of an action's values in one array."""

from typing import Any

import numpy as np

from raybow.common.specs.actions import Actions, digits, strides


class ExportedActions:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self.shape = actions.leaves[0].shape if actions.container == "array" else (len(actions.sizes),)
        """The shape of one action. The parts of a dict or tuple stand in a row."""
        values = np.concatenate(actions.values, dtype=float if any(actions.continuous) else np.int64)
        narrow = values.dtype.kind == "f" and (values.astype(np.float32) == values).all()
        self.values = values.astype(np.float32) if narrow else values
        """The values of all parts, side by side."""
        self.starts = np.cumsum([0, *actions.sizes[:-1]], dtype=np.int32)
        """Where each part starts in `values`."""

    def table(self) -> np.ndarray:
        """Each action of a table."""
        parts = digits(np.arange(self._actions.count), self._actions.sizes)
        return self.values[parts + self.starts].reshape(-1, *self.shape)

    def numbers(self, played: np.ndarray) -> np.ndarray:
        """The indices of a batch of actions. A value between two bins gets the nearer one."""
        values = np.split(self.values, self.starts[1:])
        columns = played.reshape(len(played), -1).T
        nearest = [np.abs(x[:, None] - own).argmin(axis=1) for x, own in zip(columns, values, strict=True)]
        parts = np.stack(nearest, axis=1)
        return (parts @ strides(self._actions.sizes) if self._actions.is_table else parts).astype(np.int32)

    def regrets(self, values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """By how much the numbers, each among its own values, trail the highest."""
        starts = self.starts[: 1 if self._actions.is_table else None]
        taken = np.take_along_axis(values, numbers.reshape(len(values), -1) + starts, axis=1)
        return np.maximum.reduceat(values, starts, axis=1) - taken

    def described(self) -> dict[str, Any]:
        """The actions as the JSON file beside an export lists them."""
        actions, description = self._actions, dict[str, Any]()
        if actions.is_table:
            description["actions"] = self.table().tolist()
        else:
            values = np.split(self.values, self.starts[1:])
            description["parts"] = [
                {"name": name, "values": own.tolist()}
                for name, own in zip(actions.names, values, strict=True)
            ]
        if actions.container != "array":
            description["action_parts"] = [
                {"key": leaf.key, "path": leaf.path, "shape": leaf.shape, "dtype": leaf.dtype}
                for leaf in actions.leaves
            ]
        return description

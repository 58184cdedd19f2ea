"""A sum tree, for drawing rows in proportion to their masses."""

import numpy as np

_FAN_OUT = 16


class SumTree:
    """A wide tree, so that a batch costs a few array operations per level.

    A parent is always summed afresh from its children, never adjusted by a difference, so no error builds up.
    """

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; each level is [parents, _FAN_OUT]
        while not self._levels or capacity > 1:
            capacity = -(-capacity // _FAN_OUT)
            self._levels.append(np.zeros((capacity, _FAN_OUT)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, rows: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[rows]

    def set(self, rows: np.ndarray, masses: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[rows] = masses
            rows = np.unique(rows // _FAN_OUT)
            masses = level[rows].sum(axis=1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The rows at which the running sum of masses passes each share in [0, 1) of the total."""
        remaining = shares * self.total
        rows = np.zeros(len(shares), np.int64)
        each = np.arange(len(shares))
        for level in reversed(self._levels):
            children = level.take(rows, axis=0)
            sums = children.cumsum(axis=1)
            # Rounding must not carry a draw past the last child that has any mass.
            remaining = np.clip(remaining, 0, np.nextafter(sums[:, -1], 0))
            child = (sums > remaining[:, None]).argmax(axis=1)
            remaining -= sums[each, child] - children[each, child]
            rows = rows * _FAN_OUT + child
        return rows

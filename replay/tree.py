"""A sum tree, for drawing rows in proportion to their masses."""

import numba
import numpy as np

_FAN_OUT = 8  # A node's children fill one cache line.


class SumTree:
    """Both walks take the whole batch a level at a time, so that their cache misses overlap.

    A parent is always summed afresh from its children, never adjusted by a difference, so no error builds up.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        sizes: list[int] = []
        while not sizes or capacity > 1:
            capacity = -(-capacity // _FAN_OUT)
            sizes.append(capacity * _FAN_OUT)
        self._starts = np.cumsum([0, *sizes])  # of the levels, leaves first; the total comes last
        padded = np.zeros(self._starts[-1] + 1 + _FAN_OUT)
        self._nodes = padded[-padded.ctypes.data % 64 // 8 :]

    @property
    def total(self) -> float:
        return float(self._nodes[self._starts[-1]])

    def get(self, rows: np.ndarray) -> np.ndarray:
        return self._nodes[rows]

    def set(self, rows: np.ndarray, masses: np.ndarray | float) -> None:
        self._nodes[: self._capacity][rows] = masses  # This also checks the rows, which the walk does not.
        _sum_upward(self._nodes, self._starts, rows.astype(np.int64))

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The rows at which the running sum of masses passes each share in [0, 1) of the total."""
        return _descend(self._nodes, self._starts, shares * self.total)


@numba.njit("void(f8[::1], i8[::1], i8[::1])", cache=True)
def _sum_upward(nodes: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
    for level in range(len(starts) - 1):
        for i in range(len(rows)):
            rows[i] //= _FAN_OUT
            first, total = np.uint64(starts[level] + rows[i] * _FAN_OUT), 0.0
            for child in range(_FAN_OUT):
                total += nodes[first + np.uint64(child)]
            nodes[starts[level + 1] + rows[i]] = total


@numba.njit("i8[::1](f8[::1], i8[::1], f8[::1])", cache=True)
def _descend(nodes: np.ndarray, starts: np.ndarray, remaining: np.ndarray) -> np.ndarray:
    rows, eldest = np.zeros(len(remaining), np.int64), np.empty(len(remaining))
    for level in range(len(starts) - 2, -1, -1):
        # A loop this short lets the processor fetch dozens of nodes at once, which halves the walk's time.
        for i in range(len(rows)):
            eldest[i] = nodes[np.uint64(starts[level] + rows[i] * _FAN_OUT)]
        for i in range(len(rows)):
            first = np.uint64(starts[level] + rows[i] * _FAN_OUT)
            chosen, before, total = 0, 0.0, eldest[i]
            for child in range(1, _FAN_OUT):
                mass = nodes[first + np.uint64(child)]
                # The last child that has any mass and starts in reach: rounding never leads to an empty one.
                # Products, since a branch here would be guessed wrong half of the time.
                reached = (mass > 0) & (total <= remaining[i])
                chosen, before = max(chosen, reached * child), max(before, reached * total)
                total += mass
            rows[i], remaining[i] = rows[i] * _FAN_OUT + chosen, remaining[i] - before
    return rows

"""Writes a log's states and actions as numbers of about unit size, for its model."""

import numpy as np

from raybow.actors.sources.logs.log import Log

_MOST_CODES = 32


class Coding:
    """A *state* is an observation and its mask in one row. Words are one-hot."""

    def __init__(self, log: Log, rows: np.ndarray) -> None:
        """`rows` of the log show the scale of each number, its range, and whether it is whole."""
        self._log, self._actions = log, log.spec.actions
        self._widths = [len(entry.words) or 1 for entry in log.spec.inputs for _ in range(entry.size)]
        self._widths += [1] * len(log.columns.mask)
        self._starts = np.cumsum([0, *self._widths[:-1]])
        plain = self._plain(rows)
        self._mean, self._range = plain.mean(axis=0), (plain.min(axis=0), plain.max(axis=0))
        self._whole, width = (plain % 1 == 0).all(axis=0), np.ptp(plain, axis=0)
        # By its own tiny deviation, a rare flag would lie far out.
        self._scale = np.where(width, np.maximum(plain.std(axis=0), 0.4 * self._whole), 1)
        few = np.flatnonzero(self._whole & (width > 1) & (width < _MOST_CODES))
        codes = [(at, self._range[0][at] + step) for at in few for step in range(int(width[at]) + 1)]
        self._coded, self._codes = np.array([at for at, _ in codes], int), np.array([x for _, x in codes])

    def states(self, rows: np.ndarray) -> np.ndarray:
        return ((self._plain(rows) - self._mean) / self._scale).astype(np.float32)

    def features(self, states: np.ndarray) -> np.ndarray:
        """For a network. Whole numbers with a few values, such as a weekday, are one-hot as well."""
        plain = (states * self._scale + self._mean)[:, self._coded]
        return np.concatenate([states, plain.round() == self._codes], axis=1, dtype=np.float32)

    def rows(self, states: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The nearest possible rows. One that would allow no action gives way to the row it is `like`."""
        plain, columns, rows = states * self._scale + self._mean, self._log.columns, like.copy()
        numbers = np.where(self._whole, plain.round(), plain).clip(*self._range)[:, self._starts]
        for at in np.flatnonzero(np.greater(self._widths, 1)):
            numbers[:, at] = plain[:, self._starts[at] :][:, : self._widths[at]].argmax(axis=1)
        rows[:, columns.inputs + columns.mask] = numbers
        return np.where(self._log.legal(rows).any(axis=1, keepdims=True), rows, like)

    def coarse(self, parts: np.ndarray) -> np.ndarray:
        """The numbers `[N, parts]` of actions, with continuous parts in bins."""
        steps = np.subtract(self._actions.sizes, 1) / np.maximum(np.subtract(self._actions.levels, 1), 1)
        return np.rint(parts * steps).astype(np.int32)

    def actions(self, parts: np.ndarray) -> np.ndarray:
        """A continuous part is one number, and any other is one-hot."""
        actions = self._actions
        pieces = [
            (4 * part / max(1, levels - 1) - 2)[:, None]
            if continuous
            else 2 * (part[:, None] == np.arange(levels))
            for part, levels, continuous in zip(parts.T, actions.levels, actions.continuous, strict=True)
        ]
        return np.concatenate(pieces, axis=1, dtype=np.float32)

    def _plain(self, rows: np.ndarray) -> np.ndarray:
        plain = np.repeat(rows[:, self._log.columns.inputs + self._log.columns.mask], self._widths, axis=1)
        codes = np.arange(plain.shape[1]) - np.repeat(self._starts, self._widths)
        return np.where(np.repeat(self._widths, self._widths) > 1, plain == codes, plain)

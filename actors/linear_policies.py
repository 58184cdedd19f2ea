"""Random linear policies, by which scouts explore where observations are real numbers."""

import numpy as np

from raybow.common.networks.moments import Moments, updated

_MOST_WEIGHTS = 4_096  # of one policy
_ADAPT_STEPS = 8
# Of the scouts' episodes. They make finds soon or never, as in a maze, so it falls once those are rarer.
_SHARE, _EPISODES_PER_FIND = 0.75, 12


class LinearPolicies:
    """One for each stream, drawn anew for each episode.

    Feedback from the state can drive a system far, as a swing is pumped, where random actions cancel out.
    """

    def __init__(self, streams: int, actions: int, features: int) -> None:
        self.playing = np.zeros(streams, bool)
        self._episodes = self._finds = 0
        self._weights = np.zeros((streams, actions, features))
        self._moments = Moments(*np.zeros((3, features)))
        self._x = np.zeros((streams, features))
        self._recent: list[np.ndarray] = []
        self._real = np.zeros(features, bool)  # The order of whole numbers may mean nothing.

    @staticmethod
    def fit(actions: int, x: np.ndarray) -> bool:
        return x.dtype.kind == "f" and actions * x.shape[1] <= _MOST_WEIGHTS

    def observe(self, x: np.ndarray, found: np.ndarray) -> None:
        self._x = x
        self._finds += int((found & self.playing).sum())
        self._real |= (x % 1).any(axis=0)
        self._recent.append(x)
        if len(self._recent) == _ADAPT_STEPS:
            self._moments, self._recent = updated(self._moments, np.concatenate(self._recent)), []

    def begin(self, rng: np.random.Generator, first: np.ndarray, scouting: np.ndarray) -> None:
        """Takes on some of the scouts' episodes that begin."""
        share = _SHARE * min(1, _EPISODES_PER_FIND * (1 + self._finds) / max(1, self._episodes)) ** 2
        self.playing[first] = scouting[first] & (rng.random(first.sum()) < share * self._real.any())
        new = first & self.playing
        self._episodes += int(new.sum())
        self._weights[new] = rng.standard_normal((new.sum(), *self._weights.shape[1:]))

    def best(self, legal: np.ndarray) -> np.ndarray:
        x, (mean, deviation, _) = self._x, self._moments
        inputs = np.divide(x - mean, deviation, out=np.zeros(x.shape), where=self._real & (deviation > 0))
        return np.where(legal, (self._weights @ inputs[:, :, None])[:, :, 0], -np.inf).argmax(axis=1)

"""Random linear policies, by which scouts explore where observations are real numbers."""

import numpy as np

from raybow.common.networks.moments import Moments, updated

_MOST_WEIGHTS = 4_096  # of one policy
_ADAPT_STEPS = 8
# Their share of the scouts' episodes. They make finds soon or never, so it falls once finds are rarer.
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
        self._recent: list[np.ndarray] = []
        self._real = np.zeros(features, bool)  # The order of whole numbers may mean nothing.

    @staticmethod
    def apply_to(actions: int, x: np.ndarray) -> bool:
        return x.dtype.kind == "f" and actions * x.shape[1] <= _MOST_WEIGHTS

    def observe(self, x: np.ndarray, finders: np.ndarray) -> None:
        """Takes the latest observations, and the streams that have just made a find."""
        self._finds += int(self.playing[finders].sum())
        self._real |= (x % 1).any(axis=0)
        self._recent.append(x)
        if len(self._recent) == _ADAPT_STEPS:
            self._moments, self._recent = updated(self._moments, np.concatenate(self._recent)), []

    def begin(self, rng: np.random.Generator, streams: np.ndarray, scouting: np.ndarray) -> None:
        """These streams begin an episode. Some of those that are `scouting` get a new linear policy."""
        share = _SHARE * min(1, _EPISODES_PER_FIND * (1 + self._finds) / max(1, self._episodes)) ** 2
        self.playing[streams] = scouting[streams] & (rng.random(len(streams)) < share * self._real.any())
        new = streams[self.playing[streams]]
        self._episodes += len(new)
        self._weights[new] = rng.standard_normal((len(new), *self._weights.shape[1:]))

    def best(self, streams: np.ndarray, x: np.ndarray, legal: np.ndarray) -> np.ndarray:
        mean, deviation, _ = self._moments
        inputs = np.divide(x - mean, deviation, out=np.zeros(x.shape), where=self._real & (deviation > 0))
        return np.where(legal, (self._weights[streams] @ inputs[:, :, None])[:, :, 0], -np.inf).argmax(axis=1)

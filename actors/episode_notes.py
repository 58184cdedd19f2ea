"""Notes what the policy expected along one episode, and what really followed."""

import numpy as np

from raybow.common.config import AgentConfig
from raybow.common.messages import Arrays

_MOST_NOTES = 512


class EpisodeNotes:
    """Of a long episode it keeps every second step, then every fourth, and so on."""

    def __init__(self, agent: AgentConfig) -> None:
        self._agent = agent
        self._stride = 1
        self._predictions: list[tuple[float, np.ndarray]] = []
        self._outcomes: list[tuple[float, float]] = []

    def add(self, value: float, chances: np.ndarray, reward: float, discount: float) -> None:
        if len(self._outcomes) % self._stride == 0:
            self._predictions.append((value, chances.copy()))
        self._outcomes.append((reward, discount))
        if len(self._predictions) > _MOST_NOTES:
            self._predictions, self._stride = self._predictions[::2], 2 * self._stride

    def arrays(self, support: np.ndarray) -> Arrays | None:
        if not self._outcomes:
            return None
        clip = self._agent.reward_clip or np.inf
        returns = [0.0]
        for reward, discount in reversed(self._outcomes):
            returns.append(max(-clip, min(clip, reward)) + self._agent.discount * discount * returns[-1])
        values, chances = map(np.array, zip(*self._predictions, strict=True))
        return {
            "steps": np.arange(len(values)) * self._stride,
            "values": values,
            "support": support,
            "chances": chances,
            "returns": np.array(returns[:0:-1][:: self._stride]),
        }

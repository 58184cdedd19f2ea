"""Notes what the policy expected along one episode, and what really followed."""

import numpy as np

from raybow.common.batch_policy import Decision
from raybow.common.config import AgentConfig
from raybow.common.messages import Arrays

_MOST_NOTES = 512


class EpisodeNotes:
    """Of a long episode it keeps every second step, then every fourth, and so on."""

    def __init__(self, agent: AgentConfig) -> None:
        self._agent = agent
        self._stride = 1
        self._predictions: list[np.ndarray] = []
        self._outcomes: list[tuple[float, float]] = []

    def add(self, decision: Decision, reward: float, discount: float) -> None:
        """Of the first stream."""
        if len(self._outcomes) % self._stride == 0:
            self._predictions.append(
                np.array([decision.returns.numpy()[0], decision.probabilities.numpy()[0]])
            )
        self._outcomes.append((reward, discount))
        if len(self._predictions) > _MOST_NOTES:
            self._predictions, self._stride = self._predictions[::2], 2 * self._stride

    def arrays(self, bounds: np.ndarray) -> Arrays | None:
        """The distributions of any head are put on an even support between the bounds."""
        if not self._outcomes:
            return None
        clip = self._agent.reward_clip or np.inf
        returns = [0.0]
        for reward, discount in reversed(self._outcomes):
            returns.append(max(-clip, min(clip, reward)) + self._agent.discount * discount * returns[-1])
        atoms, probabilities = np.stack(self._predictions, axis=1)
        values, support = (
            (atoms * probabilities).sum(axis=1),
            np.linspace(bounds[0], bounds[1], atoms.shape[1]),
        )
        nearest = np.searchsorted((support[:-1] + support[1:]) / 2, atoms)
        on_support = np.zeros_like(probabilities)
        np.add.at(on_support, (np.arange(len(atoms))[:, None], nearest), probabilities)
        return {
            "steps": np.arange(len(values)) * self._stride,
            "values": values,
            "support": support,
            "chances": on_support,
            "returns": np.array(returns[:0:-1][:: self._stride]),
        }

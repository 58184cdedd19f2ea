"""Notes what the policy expected along one episode, and what really followed."""

from collections.abc import Callable

import numpy as np

from raybow.actors.sources.lockstep import timed
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.config import AgentConfig
from raybow.common.messages import Arrays

_MOST_NOTES = 512


class EpisodeNotes:
    """Of a long episode it keeps every second step, then every fourth, and so on."""

    def __init__(self, agent: AgentConfig, stream: int = 0) -> None:
        """`stream` is the seat to follow, in the first row."""
        self._agent, self._stream = agent, stream
        self._stride = 1
        self._predictions: list[np.ndarray] = []
        self._outcomes: list[tuple[float, float]] = []
        self._waiting: Callable[[], np.ndarray] | None = None  # the last move, until its outcome shows

    def observe(self, before: Turns, moves: Moves, after: Turns) -> None:
        if before.streams[0] == self._stream and before.asked[0]:
            self._waiting = moves.predicted
        if self._waiting is None or after.streams[0] != self._stream or not after.steps.moved[0]:
            return
        if len(self._outcomes) % self._stride == 0:
            self._predictions.append(self._waiting()[:, 0])
        steps = after.steps if after.steps.elapsed is None else timed(after.steps, self._agent.discount)
        self._outcomes.append((float(steps.reward[0]), float(steps.discount[0])))
        if len(self._predictions) > _MOST_NOTES:
            self._predictions, self._stride = self._predictions[::2], 2 * self._stride

    def arrays(self, bounds: np.ndarray) -> Arrays | None:
        """The distributions of any head are put on an even support that holds the bounds and all atoms."""
        if not self._outcomes:
            return None
        clip = self._agent.reward_clip or np.inf
        returns = [0.0]
        for reward, discount in reversed(self._outcomes):
            returns.append(max(-clip, min(clip, reward)) + self._agent.discount * discount * returns[-1])
        atoms, probabilities = np.stack(self._predictions, axis=1)
        values = (atoms * probabilities).sum(axis=1)
        support = np.linspace(min(bounds[0], atoms.min()), max(bounds[1], atoms.max()), atoms.shape[1])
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

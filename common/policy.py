"""A trained network that plays: without noise, and only legal actions."""

from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.frames import push_frames
from raybow.common.network import Network, Stacks, best_actions
from raybow.common.specs import Observations


class Policy:
    """Acts on observations as the environment gives them.

    A policy that was trained with `env.frame_stack` remembers the observations that it acted on: call
    `reset` at the start of each episode. It also takes whole stacks, oldest frame first.
    """

    def __init__(self, network: Network) -> None:
        self._architecture = network.architecture
        self._history: Observations | None = None

        def decide(observations: Stacks) -> tuple[tf.Tensor, tf.Tensor]:
            values = network.values(network.with_noise(None)(observations))
            return values, best_actions(values, observations)

        self._decide = network.trace(decide, network.signature())

    def act(self, observation: Any) -> Any:
        """The best legal action, as a value that the environment accepts."""
        self._history = self._stacked(observation)
        return self._architecture.spec.actions.decode(int(self.best_actions(self._history)[0]))

    def q_values(self, observation: Any) -> np.ndarray:
        """One expected return per action. Those of masked actions were never learnt, and mean nothing."""
        return self._decide(self._stacked(observation))[0].numpy()[0]

    def reset(self) -> None:
        """Forgets the frames of the last episode."""
        self._history = None

    def best_actions(self, stacks: Observations) -> np.ndarray:
        """Action numbers for a batch of frame stacks."""
        return self._decide(stacks)[1].numpy()

    def _stacked(self, observation: Any) -> Observations:
        depth, entries = self._architecture.frame_stack, self._architecture.spec.entries
        arrays = {entry.name: entry.pick(observation) for entry in entries}
        if all(arrays[entry.name].shape == (depth, *entry.shape) for entry in entries):
            return {name: array[None].copy() for name, array in arrays.items()}
        frames = {entry.name: entry.checked(arrays[entry.name])[None] for entry in entries}
        return push_frames(self._history, frames, np.array([False]), depth)

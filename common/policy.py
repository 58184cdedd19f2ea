"""A trained network that plays: without noise, and only legal actions."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.frames import push_frames
from raybow.common.network import Network, Stacks, best_actions
from raybow.common.specs import Observations


class Decision(NamedTuple):
    values: np.ndarray  # [B, actions]
    actions: np.ndarray  # [B], by number
    chances: np.ndarray  # [B, atoms], of the returns of those actions


class Policy:
    """Acts on observations as the environment gives them.

    A policy that was trained with `env.frame_stack` remembers the observations that it acted on: call
    `reset` at the start of each episode. It also takes whole stacks, oldest frame first.
    """

    def __init__(self, network: Network) -> None:
        self._architecture = network.architecture
        self._history: Observations | None = None

        def decide(observations: Stacks) -> tuple[tf.Tensor, ...]:
            logits = network.with_noise(None)(observations)
            values = network.values(logits)
            actions = best_actions(values, observations)
            return values, actions, tf.nn.softmax(tf.gather(logits, actions, batch_dims=1))

        self._decide = network.trace(decide, network.signature())

    def act(self, observation: Any) -> Any:
        """The best legal action, as a value that the environment accepts."""
        self._history = self._stacked(observation)
        return self._architecture.spec.actions.decode(int(self.decide(self._history).actions[0]))

    def q_values(self, observation: Any) -> np.ndarray:
        """One expected return per action. Those of masked actions were never learnt, and mean nothing."""
        return self.decide(self._stacked(observation)).values[0]

    def reset(self) -> None:
        """Forgets the frames of the last episode."""
        self._history = None

    def decide(self, stacks: Observations) -> Decision:
        """For raybow's own use: takes a batch of frame stacks, by entry."""
        return Decision(*(x.numpy() for x in self._decide(stacks)))

    def _stacked(self, observation: Any) -> Observations:
        depth, entries = self._architecture.frame_stack, self._architecture.spec.entries
        arrays = {entry.name: entry.pick(observation) for entry in entries}
        if all(arrays[entry.name].shape == (depth, *entry.shape) for entry in entries):
            return {name: array[None].copy() for name, array in arrays.items()}
        frames = {entry.name: entry.checked(arrays[entry.name])[None] for entry in entries}
        return push_frames(self._history, frames, np.array([False]), depth)

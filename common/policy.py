"""A trained network that plays in a user's program: without noise, and only legal actions."""

from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.batch_policy import BatchPolicy, Decision
from raybow.common.networks.network import Network
from raybow.common.policy_state import State
from raybow.common.questions import Asked, Reader


class Policy:
    """Acts on observations as the environment gives them.

    A policy that was trained with `network.memory` or `env.frame_stack` remembers the observations that it
    acted on: call `reset` at the start of each episode. It also takes whole stacks, oldest frame first.
    In a game it remembers each seat's apart. Its sets may have any number of rows.
    """

    def __init__(self, network: Network) -> None:
        with tf.device(network.device):  # By default, a first tensor on a GPU reserves all of its memory.
            self._batch = BatchPolicy(network, 1, valued=True)
        self._reader = Reader(network.architecture.spec, network.architecture.frame_stack)
        self._states: dict[int, State] = {}  # by seat

    def act(self, observation: Any, mask: Any = None, agent: Any = None) -> Any:
        """The best legal action, as a value that the environment accepts.

        Args:
            observation: As the environment gives it.
            mask: The legal actions, as the environment's `action_masks()` or `info["action_mask"]` gives
                them. A policy that was trained with such masks needs one.
            agent: In a game, the seat that is to move, as in the environment's `possible_agents`.

        Raises:
            UsageError: If the mask is missing or allows nothing, or the observation holds NaN or infinity.
        """
        asked = self._reader.read(observation, mask, agent)
        decision, self._states[asked.seat] = self._decide(asked)
        return asked.action(decision.actions.numpy()[0])

    def q_values(self, observation: Any, mask: Any = None, agent: Any = None) -> np.ndarray:
        """One expected return per action. The arguments are those of `act`, but it remembers nothing.

        If actions have values per part, those stand side by side. Each is the return of that value with the
        best choice in all other parts.

        The values of masked actions were never learnt. Unless the mask is an entry of the observation, they
        are put below all others.
        """
        asked = self._reader.read(observation, mask, agent)
        (decision, _), seating = self._decide(asked), asked.sized.seating
        values = (decision.legal_values if asked.mask_was_apart else decision.values).numpy()[0]
        return seating.values(asked.seat, values) if seating else values

    def reset(self) -> None:
        """Forgets the last episode."""
        self._states = {}

    def _decide(self, asked: Asked) -> tuple[Decision, State]:
        before = self._states.get(asked.seat)
        return self._batch.decide(asked.stacks_after(before), asked.mask, before and before.memory)

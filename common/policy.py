"""A trained network that plays in a user's program: without noise, and only legal actions."""

from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.batch_policy import BatchPolicy, Decision
from raybow.common.errors import UsageError
from raybow.common.networks.network import Network
from raybow.common.policy_state import State
from raybow.common.specs.env_spec import MASK
from raybow.common.specs.game import own_mask

_EMPTY_MASK = "The action mask allows no action. If the episode is over, reset the environment first."


class Policy:
    """Acts on observations as the environment gives them.

    A policy that was trained with `network.memory` or `env.frame_stack` remembers the observations that it
    acted on: call `reset` at the start of each episode. It also takes whole stacks, oldest frame first.
    In a game it remembers each seat's apart.
    """

    def __init__(self, network: Network) -> None:
        self._architecture = network.architecture
        with tf.device(network.device):  # By default, a first tensor on a GPU reserves all of its memory.
            self._batch, self._masks = BatchPolicy(network, 1, valued=True), network.mask_format
        self._seating = self._architecture.spec.seating() if self._architecture.spec.game else None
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
        seat, observation, mask = self._seated(observation, mask, agent)
        decision, self._states[seat] = self._step(observation, mask, self._states.get(seat))
        action = self._architecture.spec.actions.decode(decision.actions.numpy()[0])
        return self._seating.action(seat, action) if self._seating else action

    def q_values(self, observation: Any, mask: Any = None, agent: Any = None) -> np.ndarray:
        """One expected return per action. The arguments are those of `act`, but it remembers nothing.

        If actions have values per part, those stand side by side. Each is the return of that value with the
        best choice in all other parts.

        The values of masked actions were never learnt. Unless the mask is an entry of the observation, they
        are put below all others.
        """
        seat, observation, mask = self._seated(observation, mask, agent)
        decision, _ = self._step(observation, mask, self._states.get(seat))
        lowered = mask is not None or self._architecture.spec.mask_apart
        values = (decision.legal_values if lowered else decision.values).numpy()[0]
        return self._seating.values(seat, values) if self._seating else values

    def reset(self) -> None:
        """Forgets the last episode."""
        self._states = {}

    def _seated(self, observation: Any, mask: Any, agent: Any) -> tuple[int, Any, Any]:
        """The seat's number, and the observation and the mask as the network knows them."""
        spec, seating = self._architecture.spec, self._seating
        if seating is None and agent is not None:
            raise UsageError(f"This policy was trained alone, so it has no seat {agent!r}. Leave agent out.")
        seat = seating.number(agent) if seating else 0
        if mask is None and spec.mask_apart:
            mask = own_mask(observation, name=spec.mask_name)
            if mask is None and (spec.game is None or spec.game.is_masked(seat)):
                raise UsageError(
                    "This policy was trained with action masks, so it needs to know the legal actions. Pass "
                    'mask=env.action_masks() or mask=info["action_mask"], or all ones if all are legal.'
                )
        if seating is None:
            return seat, observation, mask
        if mask is not None and not seating.legal(seat, mask).any():
            raise UsageError(_EMPTY_MASK)
        return seat, seating.observation(seat, observation), seating.mask(seat, mask)

    def _step(self, observation: Any, mask: Any, state: State | None) -> tuple[Decision, State]:
        depth, spec = self._architecture.frame_stack, self._architecture.spec
        arrays = {entry.name: entry.convert(entry.find(observation)) for entry in spec.inputs}
        for entry in spec.inputs:
            if entry.is_float and not np.isfinite(arrays[entry.name]).all():
                raise UsageError(f"{entry.not_finite(arrays[entry.name])} A policy needs finite numbers.")
        stacked = all(arrays[entry.name].shape == (depth, *entry.shape) for entry in spec.inputs)
        frames = {
            e.name: e.checked(arrays[e.name][-1] if stacked else arrays[e.name])[None] for e in spec.inputs
        }
        if spec.masked and not spec.mask_apart:
            frames[MASK] = self._mask_in(observation, (depth,) * stacked)
        if mask is not None:
            frames[MASK] = self._masks.read(mask) & frames.get(MASK, True)
        if MASK in frames:
            # Where the mask is per part, each part needs a legal value.
            starts = [0] if self._masks.joint else self._masks.starts
            if not np.logical_or.reduceat(frames[MASK], starts).all():
                raise UsageError(_EMPTY_MASK)
        if not stacked:
            return self._batch.step(frames, np.array([False]), state)
        stacks = {entry.name: arrays[entry.name][None].copy() for entry in spec.inputs}
        return self._batch.decide(stacks, frames.get(MASK), state and state.memory)

    def _mask_in(self, observation: Any, stack: tuple[int, ...]) -> np.ndarray:
        """The mask of the observation's newest frame."""
        spec = self._architecture.spec
        entry = spec.mask_entry
        value = entry.find(observation)
        if spec.holds_mask_per_part(entry):
            masks = self._masks.read(value, stack, over=True)
        else:
            masks = entry.checked(entry.convert(value), stack)
        return masks.reshape(-1, self._masks.size)[-1]

"""One network for all seats of a batch of games, with a state for each seat."""

import numpy as np

from raybow.common.batch_policy import BatchPolicy, Decision, State
from raybow.common.networks.network import Network
from raybow.common.specs.env_spec import Observations


class SeatedPolicy:
    def __init__(self, network: Network, games: int, seats: int) -> None:
        architecture = network.architecture
        self._policy = BatchPolicy(network, games, exploring=True)
        self._rows, self._core = np.arange(games), architecture.memory
        self.noise_shape = self._policy.noise_shape
        self._no_noise = np.zeros((*self.noise_shape, network.noise_size), np.float32)
        self._memory = np.zeros((games, seats, architecture.state_size), np.float32)
        self._stacks = {
            entry.name: np.zeros((games, seats, architecture.frame_stack, *entry.shape), entry.dtype)
            for entry in architecture.spec.inputs
            if architecture.frame_stack > 1
        }

    def step(
        self,
        observation: Observations,
        seat: np.ndarray,
        first: np.ndarray,
        forced: np.ndarray,
        noise: np.ndarray | None = None,
    ) -> Decision:
        """`first` marks the seats that have not moved in their episode yet."""
        at = self._rows, seat
        state = State({name: stacks[at] for name, stacks in self._stacks.items()}, self._memory[at])
        noise = self._no_noise if noise is None else noise
        decision, state = self._policy.step(observation, first, state, noise, forced.astype(np.int32))
        self._memory[at] = state.memory
        for name, stacks in self._stacks.items():
            stacks[at] = state.stacks[name]
        return decision

    def cores(self, seat: np.ndarray) -> np.ndarray:
        """The recurrent state of one seat in each game."""
        return self._memory[self._rows, seat, : self._core]

"""The policy of a network in this process."""

import numpy as np
import tensorflow as tf

from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.batch_policy import BatchPolicy, State
from raybow.common.messages import Arrays
from raybow.common.networks.network import Network


class NetworkPolicy:
    """One network serves all streams, each with a frame stack and a memory of its own."""

    def __init__(self, network: Network, source: Source, rng: np.random.Generator | None = None) -> None:
        """With `rng`, it explores by the noise of its layers."""
        architecture, streams = network.architecture, source.size * source.seats
        self._network, self._source, self._rng = network, source, rng
        # Forced moves and noise cost time. Outside training, only the openings of rivals are forced.
        self._forcible = rng is not None or len(source.sides) > 1
        self._batch = BatchPolicy(
            network, source.size, exploring=self._forcible, masked=architecture.spec.masked
        )
        self._no_noise = np.zeros((*self._batch.noise_shape, network.noise_size), np.float32)
        self._idle = Moves.none(source, architecture.memory)
        self._memory = np.zeros((streams, architecture.state_size), np.float32)
        self._stacks = {
            entry.name: np.zeros((streams, architecture.frame_stack, *entry.shape), entry.dtype)
            for entry in architecture.spec.inputs
            if architecture.frame_stack > 1
        }

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        if not np.count_nonzero(turns.asked):
            return self._idle
        at, steps, idle, noise = turns.streams, turns.steps, self._idle, self._no_noise
        if self._rng is not None:
            noise = self._network.draw_noise(self._rng, *self._batch.noise_shape)
        state = None
        if self._stacks or self._memory.size:
            state = State({name: stacks[at] for name, stacks in self._stacks.items()}, self._memory[at])
        decision, state = self._batch.step(
            steps.observation, steps.first, state, *(noise, forced) * self._forcible
        )
        if self._memory.size:
            self._memory[at] = state.memory
        for name, stacks in self._stacks.items():
            stacks[at] = state.stacks[name]
        return Moves(
            np.asarray(decision.actions),
            np.asarray(decision.explored),
            idle.learnt,
            idle.guided,
            state.memory[:, : idle.memory.shape[1]],
            predicted=lambda: np.array([decision.returns.numpy(), decision.probabilities.numpy()]),
        )

    def load(self, arrays: Arrays) -> None:
        self._network.saver.from_arrays(None, arrays)

    def bounds(self) -> np.ndarray:
        return self._network.head.read_bounds()

    def sibling(self) -> "NetworkPolicy":
        with tf.device(self._network.device):
            return NetworkPolicy(Network(self._network.architecture), self._source)

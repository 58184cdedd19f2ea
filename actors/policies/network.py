"""The policy of a network in this process."""

import numpy as np
import tensorflow as tf

from raybow.actors.policies.streams import StreamStates
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.batch_policy import BatchPolicy
from raybow.common.messages import Arrays
from raybow.common.networks.network import Network


class NetworkPolicy:
    """One network serves all streams, each with a frame stack and a memory of its own."""

    def __init__(self, network: Network, source: Source, rng: np.random.Generator | None = None) -> None:
        """With `rng`, it explores by the noise of its layers."""
        architecture = network.architecture
        self._network, self._source, self._rng = network, source, rng
        # Forced moves and noise cost time. Outside training, only the openings of rivals are forced.
        self._forcible = rng is not None or len(source.sides) > 1
        self._batch = BatchPolicy(
            network, source.size, exploring=self._forcible, masked=architecture.spec.masked
        )
        self._no_noise = np.zeros((*self._batch.noise_shape, network.noise_size), np.float32)
        self._idle = Moves.none(source, architecture.memory)
        self._states = StreamStates(architecture, source)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        if not np.count_nonzero(turns.asked):
            return self._idle
        idle, noise = self._idle, self._no_noise
        if self._rng is not None:
            noise = self._network.draw_noise(self._rng, *self._batch.noise_shape)
        stacks, memory = self._states.advance(turns)
        decision, state = self._batch.decide(stacks, turns.legal, memory, *(noise, forced) * self._forcible)
        self._states.remember(turns, state.memory)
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

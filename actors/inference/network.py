"""The network of the inference worker."""

import numpy as np

from raybow.actors.inference.slot import Request
from raybow.common.batch_policy import BatchPolicy
from raybow.common.messages import Arrays
from raybow.common.networks.network import Network


class NetworkDecider:
    def __init__(self, network: Network, sizes: list[int], rng: np.random.Generator | None) -> None:
        """With `rng`, it explores by the noise of its layers: one fresh draw for each batch."""
        self._network, self._rng, masked = network, rng, network.architecture.spec.masked
        self._no_noise = np.zeros(network.noise_size, np.float32)
        self._policies = {
            size: BatchPolicy(network, size, exploring=True, masked=masked, share_noise=True)
            for size in sizes
        }

    def decide(self, request: Request) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        noise = self._no_noise if self._rng is None else self._network.draw_noise(self._rng)
        stacks, legal, memory, forced = request
        decision, state = self._policies[len(legal)].decide(stacks, legal, memory, noise, forced)
        return np.asarray(decision.actions), np.asarray(decision.explored), state.memory

    def load(self, arrays: Arrays) -> None:
        self._network.saver.from_arrays(None, arrays)

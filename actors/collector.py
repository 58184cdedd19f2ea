"""Collects experience: plays one step in each of an actor's environments at a time."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from raybow.actors.adders import Adder
from raybow.actors.exploration import Exploration
from raybow.actors.guide import Guide
from raybow.actors.scouts import Scouts
from raybow.actors.sources.envs.protocol import BatchedEnv, Steps
from raybow.common.batch_policy import BatchPolicy, State
from raybow.common.items import Chunk
from raybow.common.measures import EpisodeInfo
from raybow.common.messages import Arrays, SharedWeights, prefixed, under
from raybow.common.networks.network import Network

_SCOUTS, _GUIDE = "scouts/", "guide/"


class Collected(NamedTuple):
    chunk: Chunk | None
    steps: int
    returns: list[float]  # of the episodes that ended
    env_seconds: float
    infos: Sequence[EpisodeInfo] = ()
    guide_is_ahead: bool = False


class Collector(Protocol):
    def collect(self, rng: np.random.Generator, progress: int) -> Collected: ...

    def meet(self, past: SharedWeights) -> None:
        """An earlier policy to play against."""

    def state(self) -> Arrays:
        """The steps that have not left yet."""

    def restore(self, state: Arrays) -> None: ...


class SoloPlay:
    """For environments with one agent."""

    def __init__(
        self,
        envs: BatchedEnv,
        network: Network,
        adder: Adder,
        exploration: Exploration,
        scouts: Scouts,
        guide: Guide | None,
    ) -> None:
        self._scouts, self._guide = scouts, guide
        self._envs, self._network, self._adder, self._exploration = envs, network, adder, exploration
        self._policy = BatchPolicy(network, envs.size, exploring=True)
        self._steps: Steps | None = None
        self._state: State | None = None
        self._blank_memory = np.zeros((envs.size, network.architecture.memory), np.float32)
        self._no_actions = (
            np.zeros((envs.size, *envs.spec.actions.shape), np.int32),
            np.zeros(envs.size, bool),
        )
        self._returns = np.zeros(envs.size)

    def collect(self, rng: np.random.Generator, progress: int) -> Collected:
        actions, explored = self._choose(rng, progress)
        started = time.monotonic()
        self._steps = latest = self._envs.reset() if self._steps is None else self._envs.step(actions)
        seconds, memory = time.monotonic() - started, self._blank_memory
        if self._state is not None and memory.size:
            memory = self._state.memory[:, : memory.shape[1]]
        self._returns += latest.reward
        returns = self._returns[latest.ended].tolist()
        self._returns[latest.first] = 0
        self._scouts.observe(rng, actions, latest, latest.legal(self._network.mask_format))
        if self._guide is not None:
            self._guide.observe(latest)
            latest = latest._replace(guided=self._guide.leading)
        chunk = self._adder.add(actions, explored, latest, memory)
        return Collected(
            chunk,
            int(latest.moved.sum()),
            returns,
            seconds,
            self._envs.episode_infos(latest.ended) if returns else (),
            self._guide is not None and self._guide.is_ahead(progress),
        )

    def meet(self, past: SharedWeights) -> None:
        """It has no opponent."""

    def state(self) -> Arrays:
        return (
            self._adder.state()
            | prefixed(_SCOUTS, self._scouts.state())
            | prefixed(_GUIDE, self._guide.state() if self._guide else {})
        )

    def restore(self, state: Arrays) -> None:
        self._adder.restore({name: x for name, x in state.items() if not name.startswith((_SCOUTS, _GUIDE))})
        self._scouts.restore(under(_SCOUTS, state))
        if self._guide is not None:
            self._guide.restore(under(_GUIDE, state))

    def _choose(self, rng: np.random.Generator, progress: int) -> tuple[np.ndarray, np.ndarray]:
        """The actions, and which of them are exploratory."""
        if self._steps is None or not ((first := self._steps.first) | ~self._steps.ended).any():
            return self._no_actions  # All streams only reset now, whatever the action.
        observation, noise = self._steps.observation, self._network.draw_noise(rng, *self._policy.noise_shape)
        legal = self._steps.legal(self._network.mask_format)
        forced = self._scouts.choose(rng, legal, self._exploration.choose(rng, progress, legal, first))
        if self._guide is not None:
            forced = self._guide.choose(rng, progress, self._steps, forced)
        decision, self._state = self._policy.step(observation, first, self._state, noise, forced)
        return decision.actions.numpy(), decision.explored.numpy()

"""Evaluates a policy in environments with one agent."""

from collections.abc import Generator

import numpy as np

from raybow.actors.envs.protocol import BatchedEnv
from raybow.actors.episode_notes import EpisodeNotes
from raybow.actors.protocol import Played
from raybow.common.batch_policy import BatchPolicy
from raybow.common.config import Config
from raybow.common.networks.network import Network

MOST_TRIES = 20


class Episodes:
    def __init__(self, config: Config, envs: BatchedEnv, network: Network) -> None:
        self._config, self._agent = config.eval, config.agent
        self._envs = envs
        self._network = network
        self._policy = BatchPolicy(network, envs.size)

    def play(self, count: int) -> Generator[None, None, Played]:
        played = yield from self._round(count)
        while len(played.returns) < count:
            played = played.joined((yield from self._round(count - len(played.returns))))
        return played

    def _round(self, most_episodes: int) -> Generator[None, None, Played]:
        """One episode in each environment. Taking the first few to end would favour short episodes.

        An episode that breaks off is played again. If it always does, it counts as far as it got.
        """
        steps, state = self._envs.reset(), None
        counted = np.arange(self._envs.size) < most_episodes
        active = counted.copy()
        returns, lengths = np.zeros(self._envs.size), np.zeros(self._envs.size, int)
        breaks = np.zeros(self._envs.size, int)
        cut_off, notes = 0, EpisodeNotes(self._agent)
        while active.any():
            decision, state = self._policy.step(steps.observation, steps.first, state)
            steps = self._envs.step(decision.actions.numpy(), active)
            broken = active & ~steps.moved
            if broken[0]:
                notes = EpisodeNotes(self._agent)
            elif active[0]:
                notes.add(decision, float(steps.reward[0]), float(steps.discount[0]))
            breaks += broken
            active = active & (breaks < MOST_TRIES)
            returns = np.where(broken & active, 0, returns + np.where(active, steps.reward, 0))
            lengths = np.where(broken, 0, lengths + active)
            active &= ~steps.ended
            cut_off += int((active & (lengths >= self._config.max_episode_steps)).sum())
            active &= lengths < self._config.max_episode_steps
            yield
        episode = notes.arrays(self._network.head.bounds.numpy())
        return Played(returns[counted].tolist(), cut_off, episode, steps=max(1, int(lengths.sum())))

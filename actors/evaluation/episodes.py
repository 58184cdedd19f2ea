"""Evaluates a policy in environments with one agent."""

from collections.abc import Generator

import numpy as np

from raybow.actors.evaluation.episode_notes import EpisodeNotes
from raybow.actors.players import Players
from raybow.actors.protocol import Played
from raybow.actors.sources.envs.protocol import BatchedEnv
from raybow.common.batch_policy import BatchPolicy
from raybow.common.config import Config
from raybow.common.measures import Measures
from raybow.common.networks.network import Network

MOST_TRIES = 20


class Episodes:
    def __init__(self, config: Config, envs: BatchedEnv, network: Network) -> None:
        self._config, self._agent = config.eval, config.agent
        self.envs = envs
        self._network = network
        self._policy = BatchPolicy(network, envs.size)

    def play(self, count: int, players: Players | None = None) -> Generator[None, None, Played]:
        """With `players`, they play in the place of the network."""
        played = yield from self._round(count, players)
        while len(played.returns) < count:
            played = played.joined((yield from self._round(count - len(played.returns), players)))
        return played

    def _round(self, most_episodes: int, players: Players | None) -> Generator[None, None, Played]:
        """One episode in each environment. Taking the first few to end would favour short episodes.

        An episode that breaks off is played again. If it always does, it counts as far as it got.
        """
        envs, state, decision = self.envs, None, None
        steps, counted = envs.reset(), np.arange(envs.size) < most_episodes
        active = counted.copy()
        returns, (lengths, breaks) = np.zeros(envs.size), np.zeros((2, envs.size), int)
        cut_off, notes, measures = 0, EpisodeNotes(self._agent), Measures()
        while active.any():
            if players is None:
                decision, state = self._policy.step(steps.observation, steps.first, state)
                steps = envs.step(decision.actions.numpy(), active)
            else:
                numbers, exact = players.act(steps, active)
                steps = envs.step(numbers, active, exact)
            broken = active & ~steps.moved
            if broken[0]:
                notes = EpisodeNotes(self._agent)
            elif active[0] and decision is not None:
                notes.add(decision, float(steps.reward[0]), float(steps.discount[0]))
            breaks += broken
            active = active & (breaks < MOST_TRIES)
            returns = np.where(broken & active, 0, returns + np.where(active, steps.reward, 0))
            lengths = np.where(broken, 0, lengths + active)
            if (ended := active & steps.ended).any():
                measures.add(envs.episode_infos(ended))
            active &= ~ended
            cut_off += int((active & (lengths >= self._config.max_episode_steps)).sum())
            active &= lengths < self._config.max_episode_steps
            yield
        episode = notes.arrays(self._network.head.read_bounds())
        return Played(returns[counted].tolist(), cut_off, episode, (), max(1, int(lengths.sum())), measures)

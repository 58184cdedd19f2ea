"""Plays a log's episodes back, as if they came from simulators."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from raybow.actors.policies import Policy
from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps, View
from raybow.actors.sources.logs.log import Log, LoggedEpisodes
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.measures import EpisodeInfo


class WithoutSimulators:
    """The part of `BatchedEnv` that means nothing for a log, or for a model of one."""

    def view(self, row: int) -> View:
        raise NotImplementedError("No rule plays on a log.")

    def episode_infos(self, rows: np.ndarray) -> list[EpisodeInfo]:
        return [EpisodeInfo()] * int(rows.sum())

    def reseed(self, seeds: Sequence[int]) -> bool:
        return True

    def rebuild(self, seeds: Sequence[int]) -> None:
        pass

    def take_faults(self) -> list[str]:
        return []

    def close(self) -> None:
        pass


class Playback(WithoutSimulators):
    """A `BatchedEnv` that ignores its actions. It goes through the episodes again and again, shuffled."""

    def __init__(self, log: Log, episodes: LoggedEpisodes, size: int, rng: np.random.Generator) -> None:
        self.spec, self.size = log.spec, size
        self._log, self._matrix, self._episodes = log, log.open(), episodes
        shuffles = (rng.permutation(len(episodes.starts)) for _ in itertools.count())
        self._order: Iterator[int] = itertools.chain.from_iterable(shuffles)
        self._playing, self._times = np.zeros((2, size), int)
        self._rows = np.zeros((size, self._matrix.shape[1]))

    def logged(self) -> tuple[np.ndarray, np.ndarray]:
        """The actions of the present step, and whether the log says what came of them.

        It does not after the last row of an episode that had no true end.
        """
        episodes, at = self._episodes, self._playing
        known = episodes.terminated[at] | (self._times + 1 < episodes.lengths[at])
        return self.spec.actions.joined(self._log.parts(self._rows)), known

    def reset(self) -> Steps:
        self._times = self._episodes.lengths[self._playing]
        return self.step(np.zeros(0))

    def step(
        self, actions: np.ndarray, active: np.ndarray | None = None, exact: Mapping[int, Any] = {}
    ) -> Steps:
        log, episodes = self._log, self._episodes
        first = self._times == episodes.lengths[self._playing]
        reward = np.where(first, 0, self._rows[:, log.columns.reward]).astype(np.float32)
        self._playing[first] = list(itertools.islice(self._order, first.sum()))
        self._times = np.where(first, 0, self._times + 1)
        last = self._times == episodes.lengths[self._playing]
        self._rows = self._matrix[episodes.starts[self._playing] + self._times - last]
        return Steps(
            np.where(first, FIRST, np.where(last, LAST, MID)).astype(np.int8),
            reward,
            1 - (last & episodes.terminated[self._playing]).astype(np.float32),
            log.observation(self._rows[:, log.columns.inputs], log.legal(self._rows)),
        )


class LoggedPolicy:
    """Gives the actions that were logged. They are to be imitated until the run has `deadline` steps."""

    def __init__(
        self, playback: Playback, deadline: float = 0.0, network: Policy | None = None, memory: int = 0
    ) -> None:
        """A `network` is made to play them, so that its memory can be stored with them."""
        self._playback, self._network, self._memory = playback, network, memory
        self._deadlines = np.full(playback.size, deadline, np.float32)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        actions, known = self._playback.logged()
        moves = self._network.act(turns, actions) if self._network else Moves.plain(actions, self._memory)
        return moves._replace(
            actions=actions, explored=np.ones_like(known), learnt=known, guided=self._deadlines
        )

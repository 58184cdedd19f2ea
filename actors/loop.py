"""The loop between a source and a policy. Training, evaluation, baselines, matches and videos all run it."""

import time
from typing import NamedTuple, Self

import numpy as np

from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.measures import EpisodeInfo

_TRIAL_STEPS, _TRIAL_ROWS = 60, 4


class Finished(NamedTuple):
    """K episodes that are over."""

    rows: np.ndarray  # [K]
    returns: np.ndarray  # [K, seats], with NaN for a seat that took no part
    lengths: np.ndarray  # [K], in moves
    failed: np.ndarray  # bool [K]: the simulator failed, so the episode counts as far as it got
    infos: list[EpisodeInfo]

    @classmethod
    def joined(cls, parts: list[Self], seats: int) -> Self:
        none = np.zeros(0, int), np.zeros((0, seats)), np.zeros(0, int), np.zeros(0, bool)
        rows, returns, lengths, failed = map(np.concatenate, zip(none, *parts, strict=False))
        return cls(rows, returns, lengths, failed, [info for part in parts for info in part.infos])

    def mean_returns(self, seats: np.ndarray | bool = True) -> np.ndarray:
        """`[K]`, over those of the marked seats that took part. It is 0 if none did."""
        counted = seats & ~np.isnan(self.returns)
        return self.returns.sum(axis=1, where=counted) / np.maximum(1, counted.sum(axis=1))


class EnvironmentLoop:
    """Starts a new episode in every row, and keeps the accounts of the episodes."""

    def __init__(self, source: Source, policy: Policy) -> None:
        self._source, self._policy = source, policy
        self._free = np.full((source.size, *source.masks.actions.shape), -1, np.int32)
        self._returns = np.full(source.streams, np.nan)  # by stream, from its first turn on
        self.lengths = np.zeros(source.size, int)
        """The moves of each row's episode so far."""
        self.moves_played, self.env_seconds = 0, 0.0
        self._idle: Moves | None = None  # the answer to turns that ask for no action
        self.turns = self._paid(source.reset())

    def step(self, active: np.ndarray | None = None) -> tuple[Moves, Finished | None]:
        """Plays the present `turns`. Rows that are not `active` drop out for good."""
        moves = self.decide(active)
        return moves, self.play(moves, active)

    def decide(self, active: np.ndarray | None = None) -> Moves:
        """The first half of a `step`."""
        return self._idle or self._policy.act(self._among(active), self._free)

    def play(self, moves: Moves, active: np.ndarray | None = None) -> Finished | None:
        """The second half of a `step`."""
        before, started = self._among(active), time.monotonic()
        turns = self._source.step(moves, active)
        self.env_seconds += time.monotonic() - started
        went_on = turns.episodes.moved
        played = before.asked & went_on
        self.lengths += played
        self.moves_played += int(np.count_nonzero(played))
        self.turns = self._paid(turns)
        # If all episodes have ended, the policy hears of it now, so that a checkpoint has its whole state.
        self._idle = None if np.count_nonzero(turns.asked) else self._policy.act(self.turns, self._free)
        failed = ~went_on & (before.asked | (self.lengths > 0))  # A new episode, though the last had no end.
        over = turns.episodes.ended | failed
        if active is not None:
            over &= active
        return self.finish(over, failed) if np.count_nonzero(over) else None

    def finish(self, rows: np.ndarray, failed: np.ndarray | None = None) -> Finished:
        """Closes the accounts of the marked rows. A caller may do so too, to cut episodes off."""
        returns, at = self._returns.reshape(len(rows), -1), rows.nonzero()[0]
        failed = np.zeros(len(at), bool) if failed is None else failed[at]
        finished = Finished(at, returns[at], self.lengths[at], failed, self._source.envs.episode_infos(rows))
        returns[at], self.lengths[at] = np.nan, 0
        return finished

    def _among(self, active: np.ndarray | None) -> Turns:
        return self.turns if active is None else self.turns._replace(asked=self.turns.asked & active)

    def _paid(self, turns: Turns) -> Turns:
        before = self._returns[turns.streams]
        before[np.isnan(before)] = 0
        returns = self._returns[turns.streams] = before + turns.steps.reward
        return Turns(*turns[:-1], returns)


def try_out(source: Source, policy: Policy, seconds: float) -> None:
    """Plays a few steps in a few rows, so that a faulty rule is refused before a run starts."""
    loop, deadline = EnvironmentLoop(source, policy), time.monotonic() + seconds
    for _ in range(_TRIAL_STEPS):
        loop.step(np.arange(source.size) < _TRIAL_ROWS)
        if time.monotonic() > deadline:
            return

"""A simulator that is made of a log, in which policies can be played.

A step looks up a held-out row with a similar state and action, and takes its outcome. The networks of
`Dynamics` correct that for the difference between the two. So luck and the ends of episodes are real ones,
and where a network is wrong, the row puts it right.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps
from raybow.actors.sources.logs.log import Log, LoggedEpisodes
from raybow.actors.sources.logs.playback import WithoutSimulators
from raybow.actors.sources.protocol import Moves, Turns
from raybow.offline.dynamics import MEMBERS, Dynamics, Prediction, Transitions, most_rows

SIZE, REPLICATES = 200, 20
"""Each row belongs to a replicate: a member of the ensemble, with the episodes reweighted at random."""

_NEIGHBOURS, _MOST_DIMENSIONS, _SLACK = 6, 10, 0.5
_WEIGHT_OF_AN_END, _WEIGHT_OF_AN_ACTION = 6.0, 10.0
# An action has been seen if the controller gave it this chance, or a tenth of an even share if that is less.
_LEAST_CHANCE = 0.01
# A state has been seen unless it is farther from the log than nearly all rows are from other episodes.
_FAR_QUANTILE, _FAR_SAMPLE, _FAR_NEIGHBOURS = 0.995, 2_000, 64
_TRUSTED_REACH = 1.5  # in that distance


class Model(WithoutSimulators):
    """A `BatchedEnv`. It counts how much of what is played in it the log has seen."""

    size = SIZE

    def __init__(self, log: Log, dynamics: Dynamics, limit: int | None, rng: np.random.Generator) -> None:
        """Episodes last `limit` steps at most, or else as long as the log's do."""
        self.spec, self._log, self._dynamics, self._coding, self._rng = (
            log.spec,
            log,
            dynamics,
            dynamics.coding,
            rng,
        )
        self._time_limits = np.append(np.zeros(limit), 1) if limit else log.episodes.time_limits()
        self.horizon = len(self._time_limits) - 1
        rewards = log.open()[log.episodes.sample(most_rows(log)).rows(), log.columns.reward]
        self._rewards = rewards.min(), rewards.max()
        self._replicate = np.arange(SIZE) % REPLICATES
        self.count_anew()

    def count_anew(self) -> None:
        self.steps = self.seen_steps = self.outlasting = 0
        """The last counts episodes that were cut off at the `horizon`, though no time limit is known."""

    def use(self, episodes: LoggedEpisodes, *, averaged: bool) -> None:
        """From here on, these held-out episodes give the starts and the outcomes.

        The members' mean is the best guess, but only if they are not `averaged` does their spread show.
        """
        self._averaged, self._member = averaged, self._replicate % MEMBERS * (not averaged)
        log, episodes = self._log, episodes.sample(most_rows(self._log) // 2)
        self._data = data = Transitions.of(log, episodes)
        self._starts = log.open()[episodes.starts]
        self._weights = self._rng.exponential(size=(REPLICATES, len(episodes.starts)))
        states, actions = self._coding.states(data.rows), self._coding.actions(log.parts(data.rows))
        self._axes = np.linalg.eigh(states.T @ states)[1][:, -_MOST_DIMENSIONS:]
        expected = self._dynamics.predict(states, actions, averaged=self._averaged)
        self._surprises = self._coding.states(data.following) - states - expected.change
        self._surprises *= data.goes_on[:, None]
        rewards = data.rows[:, log.columns.reward]
        self._windfalls = rewards - np.where(data.ends, expected.rewards[..., 1], expected.rewards[..., 0])
        self._tree = KDTree(self._place(states, actions, expected.end_chance), balanced_tree=False)
        picks = self._rng.integers(self._tree.n, size=_FAR_SAMPLE)
        distances, near = self._tree.query(
            self._tree.data[picks], [*range(1, min(_FAR_NEIGHBOURS, self._tree.n) + 1)]
        )
        apart = np.where(data.episodes[near] != data.episodes[picks, None], distances, distances[:, -1:])
        self._far = max(np.quantile(apart.min(axis=1), _FAR_QUANTILE), 1e-3)

    def variation(self) -> float:
        """The share of the held-out actions that the state does not predict."""
        chances = self._dynamics.chances(self._coding.states(self._data.rows))
        misses = np.abs(
            np.column_stack([x.argmax(axis=1) for x in chances])
            - self._coding.coarse(self._log.parts(self._data.rows))
        )
        return float((misses > np.array(self.spec.actions.continuous)).any(axis=1).mean())

    def reset(self) -> Steps:
        self._times, self._over = np.zeros(SIZE, int), np.ones(SIZE, bool)
        self._rows = np.zeros((SIZE, self._starts.shape[1]))
        return self.step(np.zeros((SIZE, *self.spec.actions.shape), int))

    def step(
        self, actions: np.ndarray, active: np.ndarray | None = None, exact: Mapping[int, Any] = {}
    ) -> Steps:
        first, reward, ends = self._over.copy(), np.zeros(SIZE, np.float32), np.zeros(SIZE, bool)
        moving = ~first if active is None else ~first & active
        if len(at := np.flatnonzero(moving)):
            self._rows[at], reward[at], ends[at] = self._move(at, self.spec.actions.in_parts(actions[at]))
        if first.any():
            self._rows[first] = self._starts[self._draw(self._weights[self._replicate[first]])]
        self._times = np.where(first, 0, self._times + moving)
        timed_out = moving & (self._rng.random(SIZE) < self._time_limits[self._times])
        outlasting = moving & ~ends & ~timed_out & (self._times == self.horizon)
        self._over, self.outlasting = ends | timed_out | outlasting, self.outlasting + int(outlasting.sum())
        return Steps(
            np.where(first, FIRST, np.where(self._over, LAST, MID)).astype(np.int8),
            reward,
            1 - ends.astype(np.float32),
            self._log.observation(self._rows[:, self._log.columns.inputs], self._log.legal(self._rows)),
        )

    def draw_logged_actions(self) -> np.ndarray:
        """As the logged controller might choose them now."""
        actions, chances = self.spec.actions, self._dynamics.chances(self._coding.states(self._rows))
        coarse = np.column_stack([self._draw(x) for x in chances])
        parts = coarse * np.subtract(actions.levels, 1) / np.maximum(np.subtract(actions.sizes, 1), 1)
        drawn, masks, legal = (
            actions.joined(np.rint(parts)),
            self._log.masks,
            self._log.legal(self._rows),
        )
        if self.spec.masked and (barred := ~masks.allows(legal, drawn)).any():
            drawn[barred] = masks.random(self._rng, legal[barred])
        return drawn

    def _move(self, at: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        data, states, each = self._data, self._coding.states(self._rows[at]), np.arange(len(at))
        distances, near, expected = self._look_up(states, parts)
        closeness = np.exp(-((distances / (distances[:, :1] + 1e-6)) ** 2) + 1)
        row = near[
            each, self._draw(closeness * self._weights[self._replicate[at, None], data.episodes[near]])
        ]
        member, ends = self._member[at], data.ends[row]
        following = states + expected.change[member, each] + self._surprises[member, row]
        reward = expected.rewards[member, each, ends.astype(int)] + self._windfalls[member, row]
        # Far from the log the networks only guess, and a play that followed them would run away.
        trust = np.minimum(1, _TRUSTED_REACH * self._far / (distances[:, 0] + 1e-9)) ** 2
        following += (1 - trust[:, None]) * (self._coding.states(data.following[row]) - following)
        reward = np.clip(
            reward + (1 - trust) * (data.rows[row, self._log.columns.reward] - reward), *self._rewards
        )
        seen = distances[:, 0] <= self._far
        for chances, part, continuous in zip(
            self._dynamics.chances(states),
            self._coding.coarse(parts).T,
            self.spec.actions.continuous,
            strict=True,
        ):
            seen &= chances[each, part] >= min(_LEAST_CHANCE, (0.1 + continuous * 0.1) / chances.shape[1])
        self.steps, self.seen_steps = self.steps + len(at), self.seen_steps + int(seen.sum())
        return self._coding.rows(following, data.following[row]), reward, ends

    def _look_up(self, states: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, Prediction]:
        actions = self._coding.actions(parts)
        expected, count = (
            self._dynamics.predict(states, actions, averaged=self._averaged),
            min(_NEIGHBOURS, self._tree.n),
        )
        place = self._place(states, actions, expected.end_chance)
        distances, rows = self._tree.query(place, [*range(1, count + 1)], eps=_SLACK)
        return distances, rows, expected

    def _place(self, states: np.ndarray, actions: np.ndarray, end_chance: np.ndarray) -> np.ndarray:
        """Of a few actions, only the very same is near."""
        if self.spec.actions.is_table and len(self.spec.actions.sizes) == 1:
            actions = _WEIGHT_OF_AN_ACTION * actions.argmax(axis=1)
        return np.column_stack([states @ self._axes, actions, _WEIGHT_OF_AN_END * end_chance])

    def _draw(self, weights: np.ndarray) -> np.ndarray:
        sums = weights.cumsum(axis=1)
        return (sums < self._rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)


class Controller:
    """The logged controller, as far as the state explains it. What it earns shows the model's error."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        return Moves.plain(self._model.draw_logged_actions())

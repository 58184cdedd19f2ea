"""A rule or an earlier policy plays the first steps of some episodes, until the agent does better alone."""

from collections import deque
from statistics import fmean

import numpy as np

from raybow.actors.envs.protocol import Steps
from raybow.actors.players import Players
from raybow.common.messages import Arrays

_GUIDED_SHARE, _SHARE_PLAYED_WHOLE = 0.75, 0.4
_REMEMBERED_EPISODES, _LEAST_EPISODES = 32, 8
# An episode with fewer random actions than this shows what the policy itself can do.
_NEARLY_GREEDY = 0.03
_UNENDING = 2**62


class Guide:
    """As in Jump-Start RL (Uchendu et al., 2023), the agent takes over at a random step of the episode.

    So it learns what follows from other actions wherever the guide gets to. The guide's actions count as
    exploratory, which keeps its mistakes out of the values.
    """

    def __init__(self, players: Players, envs: int, last_step: int) -> None:
        self._players, self._last_step = players, last_step
        self._leads_for, self._lengths = np.zeros(envs, np.int64), np.zeros(envs, np.int64)
        self._returns, self._explored = np.zeros(envs), np.zeros(envs)
        # Of the latest episodes: the guide's returns and lengths, the agent's returns, and those of its best.
        self._latest: dict[str, deque[float]] = {
            name: deque(maxlen=_REMEMBERED_EPISODES) for name in ("guide", "lengths", "agent", "greedy")
        }

    @property
    def caught_up(self) -> bool:
        guide, _, *own = self._latest.values()
        return len(guide) >= _LEAST_EPISODES and any(
            len(returns) >= _LEAST_EPISODES and fmean(returns) > fmean(guide) for returns in own
        )

    def choose(self, rng: np.random.Generator, progress: int, steps: Steps, forced: np.ndarray) -> np.ndarray:
        if (first := steps.first).any():
            share = 0 if self.caught_up else _GUIDED_SHARE * max(0, 1 - progress / self._last_step)
            count, lengths = first.sum(), self._latest["lengths"]
            partly = 1 + (max(lengths, default=0) * rng.random(count)).astype(np.int64)
            steps_led = np.where((rng.random(count) < _SHARE_PLAYED_WHOLE) | (not lengths), _UNENDING, partly)
            self._leads_for[first] = steps_led * (rng.random(count) < share)
            self._lengths[first], self._returns[first], self._explored[first] = 0, 0, 0
        leading = (self._lengths < self._leads_for) & (progress < self._last_step)
        if not leading.any():
            return forced
        numbers, _ = self._players.act(steps, leading)
        forced = forced.copy()
        forced[leading] = numbers[leading]
        return forced

    def observe(self, explored: np.ndarray, steps: Steps) -> None:
        self._lengths += steps.moved
        self._returns += steps.reward
        self._explored += explored
        for row in np.flatnonzero(steps.ended).tolist():
            length, earned = self._lengths[row], self._returns[row]
            if self._leads_for[row] == _UNENDING:
                self._latest["guide"].append(earned)
                self._latest["lengths"].append(length)
            elif not self._leads_for[row]:
                self._latest["agent"].append(earned)
                if self._explored[row] <= _NEARLY_GREEDY * length:
                    self._latest["greedy"].append(earned)

    def state(self) -> Arrays:
        return {name: np.array(values, float) for name, values in self._latest.items()}

    def restore(self, state: Arrays) -> None:
        for name, values in state.items():
            self._latest[name].extend(values.tolist())

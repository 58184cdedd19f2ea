"""A rule or an earlier policy plays the first steps of some episodes, until the agent does better alone."""

from collections import deque

import numpy as np

from raybow.actors.players import Players
from raybow.actors.sources.envs.protocol import Steps
from raybow.common.messages import Arrays

_GUIDED_SHARE, _SHARE_PLAYED_WHOLE = 0.75, 0.4
# Of the episodes that it leaves to the agent, these have no random action, to show what the policy can do.
_GREEDY_SHARE = 0.5
_REMEMBERED = {"guide": 32, "lengths": 32, "agent": 32, "greedy": 8}
_LEAST_EPISODES = 6
_UNENDING = 2**62
# In deviations of the agent's returns. So while the agent finds no reward, any that the guide finds counts.
_CLEAR_LEAD = 0.5
# Of its share, and of the greedy episodes, what is left to keep the comparison going without a clear lead.
_WHEN_LEVEL = 0.1


class Guide:
    """As in Jump-Start RL (Uchendu et al., 2023), the agent takes over at a random step of the episode.

    So it learns what follows from other actions wherever the guide gets to. The guide's actions count as
    exploratory, which keeps its mistakes out of the returns. The learner imitates them while it `is_ahead`.
    """

    def __init__(self, players: Players, envs: int, last_step: int) -> None:
        self._players, self._last_step = players, last_step
        self.leading = np.zeros(envs, bool)
        """The streams whose last action it chose."""
        self._leads_for, self._lengths = np.zeros(envs, np.int64), np.zeros(envs, np.int64)
        self._returns, self._greedy = np.zeros(envs), np.zeros(envs, bool)
        # Of the latest episodes: the guide's returns and lengths, and the agent's returns.
        self._latest: dict[str, deque[float]] = {name: deque(maxlen=n) for name, n in _REMEMBERED.items()}
        self._behind, self._level = False, False

    def is_ahead(self, progress: int) -> bool:
        """Clearly so, or it is too early to tell."""
        return not self._level and progress < self._last_step

    def choose(self, rng: np.random.Generator, progress: int, steps: Steps, forced: np.ndarray) -> np.ndarray:
        if (first := steps.first).any():
            left = max(0, 1 - progress / self._last_step) * (_WHEN_LEVEL if self._level else 1)
            share = 0 if self._behind else _GUIDED_SHARE * left
            count, lengths = first.sum(), self._latest["lengths"]
            partly = 1 + (max(lengths, default=0) * rng.random(count)).astype(np.int64)
            steps_led = np.where((rng.random(count) < _SHARE_PLAYED_WHOLE) | (not lengths), _UNENDING, partly)
            self._leads_for[first] = steps_led * (rng.random(count) < share)
            self._greedy[first] = (self._leads_for[first] == 0) & (rng.random(count) < _GREEDY_SHARE * left)
            self._lengths[first], self._returns[first] = 0, 0
        forced = forced.copy()
        forced[self._greedy] = -1
        self.leading = leading = (self._lengths < self._leads_for) & (progress < self._last_step)
        if not leading.any():
            return forced
        numbers, _ = self._players.act(steps, leading)
        forced[leading] = numbers[leading]
        return forced

    def observe(self, steps: Steps) -> None:
        self._lengths += steps.moved
        self._returns += steps.reward
        for row in np.flatnonzero(steps.ended).tolist():
            length, earned = self._lengths[row], self._returns[row]
            if self._leads_for[row] == _UNENDING:
                self._latest["guide"].append(earned)
                self._latest["lengths"].append(length)
            elif not self._leads_for[row]:
                self._latest["greedy" if self._greedy[row] else "agent"].append(earned)
        if steps.ended.any():
            self._compare()

    def state(self) -> Arrays:
        return {name: np.array(values, float) for name, values in self._latest.items()}

    def restore(self, state: Arrays) -> None:
        for name, values in state.items():
            self._latest[name].extend(values.tolist())
        self._compare()

    def _compare(self) -> None:
        guide, _, *own = map(np.array, self._latest.values())
        leads = [
            (guide.mean() - x.mean(), x.std()) for x in own if min(len(guide), len(x)) >= _LEAST_EPISODES
        ]
        self._behind = any(lead < 0 for lead, _ in leads)
        self._level = any(lead < _CLEAR_LEAD * deviation for lead, deviation in leads)

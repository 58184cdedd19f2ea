"""A rule or an earlier policy plays the first steps of some episodes, until the agent does better alone."""

from collections import deque

import numpy as np

from raybow.actors.exploration.schedule import Schedule
from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.messages import Arrays

_GUIDED_SHARE, _SHARE_PLAYED_WHOLE = 0.75, 0.4
# Of the episodes that it leaves to the agent, these have no random action, to show what the policy can do.
_GREEDY_SHARE = 0.5
# How many of the latest episodes are kept: the guide's returns and lengths, and the agent's returns.
_REMEMBERED = {"guide": 32, "lengths": 32, "agent": 32, "greedy": 8}
_LEAST_EPISODES = 6
_WHOLE_EPISODE = 2**62
# In deviations of the agent's returns. So while the agent finds no reward, any that the guide finds counts.
_CLEAR_LEAD = 0.5
# Without a clear lead, the shares above shrink by this factor, which is enough to keep comparing the two.
_WHEN_LEVEL = 0.1
# A move is imitated until the run is this much longer, and so many steps more. So once the agent has caught
# up, the replay's old moves soon stop holding it to the guide.
_IMITATION_GROWTH, _IMITATION_STEPS = 1.5, 2_000


class Guide:
    """As in Jump-Start RL (Uchendu et al., 2023), the agent takes over at a random step of the episode.

    So it learns what follows from other actions wherever the guide gets to. The guide's actions count as
    exploratory, which keeps its mistakes out of the returns. They are marked for imitation while the guide
    is clearly ahead, or it is too early to tell. In a game, each seat is guided or not by itself.
    """

    def __init__(
        self, inner: Policy, source: Source, guide: Policy, last_step: int, schedule: Schedule
    ) -> None:
        self._inner, self._guide, self._last_step, self._schedule = inner, guide, last_step, schedule
        streams = source.streams
        self._leads_for, self._lengths = np.zeros((2, streams), np.int64)
        self._greedy = np.zeros(streams, bool)
        self._latest: dict[str, deque[float]] = {name: deque(maxlen=n) for name, n in _REMEMBERED.items()}
        self._behind, self._level = False, False

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        if self._schedule.progress >= self._last_step:
            return self._inner.act(turns, forced)
        at, steps = turns.streams, turns.steps
        self._lengths[at] += steps.moved
        if steps.ended.any():
            self._note(at[steps.ended], turns.returns[steps.ended])
        if steps.first.any():
            self._assign(at[steps.first])
        forced = forced.copy()
        forced[self._greedy[at]] = -1
        leading = turns.asked & (self._lengths[at] < self._leads_for[at])
        if (leading | turns.episodes.first).any():  # The guide must hear of each new episode.
            forced[leading] = self._guide.act(turns._replace(asked=leading), forced).actions[leading]
        until = min(self._last_step, _IMITATION_GROWTH * self._schedule.progress + _IMITATION_STEPS)
        return self._inner.act(turns, forced)._replace(guided=leading * np.float32(until * (not self._level)))

    def state(self) -> Arrays:
        return {name: np.array(values, float) for name, values in self._latest.items()}

    def restore(self, state: Arrays) -> None:
        for name, values in state.items():
            self._latest[name].extend(values.tolist())
        self._compare()

    def _assign(self, streams: np.ndarray) -> None:
        """Decides who plays the episodes that begin."""
        rng, count, lengths = self._schedule.rng, len(streams), self._latest["lengths"]
        left = (1 - self._schedule.progress / self._last_step) * (_WHEN_LEVEL if self._level else 1)
        share = 0 if self._behind else _GUIDED_SHARE * left
        partly = 1 + (max(lengths, default=0) * rng.random(count)).astype(np.int64)
        steps_led = np.where(
            (rng.random(count) < _SHARE_PLAYED_WHOLE) | (not lengths), _WHOLE_EPISODE, partly
        )
        self._leads_for[streams] = steps_led * (rng.random(count) < share)
        self._greedy[streams] = (self._leads_for[streams] == 0) & (rng.random(count) < _GREEDY_SHARE * left)
        self._lengths[streams] = 0

    def _note(self, streams: np.ndarray, returns: np.ndarray) -> None:
        """Remembers the episodes that one of the two played alone."""
        for stream, earned in zip(streams.tolist(), returns.tolist(), strict=True):
            if self._leads_for[stream] == _WHOLE_EPISODE:
                self._latest["guide"].append(earned)
                self._latest["lengths"].append(self._lengths[stream])
            elif not self._leads_for[stream]:
                self._latest["greedy" if self._greedy[stream] else "agent"].append(earned)
        self._compare()

    def _compare(self) -> None:
        guide, _, *own = map(np.array, self._latest.values())
        leads = [
            (guide.mean() - x.mean(), x.std()) for x in own if min(len(guide), len(x)) >= _LEAST_EPISODES
        ]
        self._behind = any(lead < 0 for lead, _ in leads)
        self._level = any(lead < _CLEAR_LEAD * deviation for lead, deviation in leads)

"""Epsilon-greedy exploration, with an epsilon of its own for each environment of the run."""

import numpy as np

from raybow.actors.exploration.random_actions import HeldActions
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.config import Config

_STRETCHES = {"wide": 1, "half_random": 2}


class Ladder:
    """Each environment of the run has a rung, which gives the epsilon that it decays to."""

    def __init__(self, config: Config, schedule: Schedule, rows: int) -> None:
        self._config, self._noisy = config.exploration, config.agent.noisy
        self._schedule, self._rows = schedule, rows
        self._place()

    def epsilons(self) -> np.ndarray:
        if self._shifts != self._schedule.shifts:
            self._place()
        decay_steps = self._config.decay_steps
        left = max(0.0, 1 - self._schedule.progress / decay_steps) if decay_steps else 0.0
        return self._ends + left * (self._config.epsilon_start - self._ends) if left else self._ends

    def _place(self) -> None:
        self._shifts, end = self._schedule.shifts, self._config.epsilon_end
        count = self._shifts * self._rows
        rungs = np.arange(count)[self._schedule.shift :: self._shifts]
        self.longest_holds = np.where(rungs % 2, self._config.longest_hold_steps, 1)
        if isinstance(end, float) or (end == "auto" and self._noisy):
            self._ends = np.full(self._rows, 0.0 if end == "auto" else end)
        elif end in _STRETCHES:
            self._ends = np.minimum(1, _STRETCHES[end] * (1 - rungs / count)) ** 2
        else:  # From 0.4 down to 0.4 ** 8, as in Ape-X (Horgan et al., 2018).
            self._ends = 0.4 ** (1 + 7 * rungs / max(count - 1, 1))


class EpsilonGreedy:
    """While epsilon decays, every other environment holds its random actions for a while.

    Both kinds are needed: independent actions never swing a pendulum up, and held ones waste steps in a maze.
    With a continuous part the holding goes on after the decay, since single steps of noise cancel out.
    """

    def __init__(self, inner: Policy, source: Source, config: Config, schedule: Schedule) -> None:
        self._inner, self._schedule = inner, schedule
        self._ladder = Ladder(config, schedule, source.size)
        self._held = HeldActions(source.masks, source.streams)
        self._holds_until = np.inf if any(source.masks.actions.continuous) else config.exploration.decay_steps

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        epsilons = self._ladder.epsilons()
        longest = self._ladder.longest_holds if self._schedule.progress < self._holds_until else 1
        random = self._held.choose(self._schedule.rng, turns, epsilons, longest)
        return self._inner.act(turns, np.where(random < 0, forced, random))

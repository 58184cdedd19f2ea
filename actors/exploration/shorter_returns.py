"""Cuts n-step returns ever more often as a run goes on."""

import numpy as np

from raybow.actors.exploration.schedule import Schedule
from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Turns


class ShorterReturns:
    """Long returns carry rewards back quickly. Later their luck would hide small gaps between actions.

    It marks a growing share of the moves as explored, which is where an adder ends a return.
    """

    def __init__(self, inner: Policy, steps: int, schedule: Schedule) -> None:
        self._inner, self._steps, self._schedule = inner, steps, schedule

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        moves = self._inner.act(turns, forced)
        cut = self._schedule.rng.random(len(moves.explored)) < self._schedule.progress / self._steps
        return moves._replace(explored=moves.explored | cut)

"""Lets an earlier policy play against the present one, so that self-play does not go in circles."""

import numpy as np

from raybow.actors.policies import Following, Policy
from raybow.actors.sources.protocol import Moves, Source, Turns


class PastOpponent:
    """In a `share` of the episodes, `past` plays all sides but one."""

    def __init__(
        self, inner: Policy, source: Source, past: Following, share: float, rng: np.random.Generator
    ) -> None:
        self._inner, self._past, self._sides, self._share, self._rng = inner, past, source.sides, share, rng
        self._its_seats = np.zeros((source.size, source.seats), bool)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        begins = turns.episodes.first
        if self._past.version is not None and (count := int(begins.sum())):
            present = self._sides[self._rng.integers(len(self._sides), size=count)]
            self._its_seats[begins] = ~present & (self._rng.random((count, 1)) < self._share)
        if (rows := self._its_seats.ravel()[turns.streams] & turns.asked).any():
            forced = forced.copy()
            forced[rows] = self._past.act(turns, forced).actions[rows]
        return self._inner.act(turns, forced)

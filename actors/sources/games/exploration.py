"""Random actions in a game, where one seat's are part of what the others learn from."""

import numpy as np

from raybow.actors.exploration import Exploration
from raybow.actors.sources.games.batch import Turns


class HeldBySeat:
    """Each seat explores as a lone agent would, and all moves are learnt from."""

    def __init__(self, exploration: Exploration, games: int, seats: int) -> None:
        self._exploration, self._rows = exploration, np.arange(games)
        self._holds = [np.repeat(each[:, None], seats, axis=1) for each in exploration.holds]

    def choose(
        self, rng: np.random.Generator, progress: int, legal: np.ndarray, turns: Turns, playing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The forced numbers, and which moves to learn from. `playing [N, seats]` have moved and are in."""
        at, holds = (self._rows, turns.seat), list(zip(self._exploration.holds, self._holds, strict=True))
        for present, by_seat in holds:
            present[:] = by_seat[at]
        forced = self._exploration.choose(rng, progress, legal, ~playing[at])
        for present, by_seat in holds:
            by_seat[at] = present
        return forced, turns.moving


class Announced:
    """A move is learnt from only if no other seat may explore before the mover's next turn.

    Otherwise the values would count on the others' blunders. To drop just those moves that a blunder did
    follow would be wrong too: it would favour the outcomes after which the others get fewer turns. So a seat
    announces that it will explore, and does so once all the others have moved since.
    """

    def __init__(self, exploration: Exploration, games: int, seats: int) -> None:
        self._exploration, self._rows = exploration, np.arange(games)
        self._announced, self._learnt = np.zeros((2, games, seats), bool)

    def choose(
        self, rng: np.random.Generator, progress: int, legal: np.ndarray, turns: Turns, playing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        at, seats = (self._rows, turns.seat), playing.shape[1]
        chances = np.minimum(self._exploration.epsilons(progress), 1 / seats)
        drawn, beginning = rng.random(playing.shape) < chances[:, None], ~playing.any(axis=1)
        self._announced[beginning] = drawn[beginning]
        self._learnt &= playing
        self._learnt[at] = False
        waiting = self._announced[at] & turns.moving
        now = waiting & ~self._learnt.any(axis=1)
        self._announced[at] = False
        self._learnt[at] = learnt = turns.moving & ~self._announced.any(axis=1)
        self._announced[at] = (waiting & ~now) | (turns.moving & (rng.random(len(now)) < chances))
        return self._exploration.once(rng, legal, now), learnt

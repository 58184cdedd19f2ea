"""A batch of games. Each row shows the turn of one seat at a time."""

from typing import NamedTuple

import numpy as np

from raybow.actors.sources.envs.batch import EnvList
from raybow.actors.sources.games.seated import SeatedGame
from raybow.actors.sources.games.turns import Turn


class Turns(NamedTuple):
    """The present turn of each of N games."""

    each: list[Turn]
    seat: np.ndarray
    moving: np.ndarray  # and not leaving


class GameList(EnvList):
    @property
    def games(self) -> list[SeatedGame]:
        return self._envs

    def turns(self) -> Turns:
        turns = [game.turn for game in self.games]
        return Turns(turns, np.array([t.seat for t in turns]), np.array([not t.leaving for t in turns]))

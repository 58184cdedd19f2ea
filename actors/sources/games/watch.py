"""Tells from its rewards what kind of game it is, and which seats play together."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from raybow.actors.sources.games.turns import Turn
from raybow.common.config import GameKind
from raybow.common.specs.game import Game, own_mask

# Two seats' rewards are opposed if their correlation lies this many standard errors below 0.
_STANDARD_ERRORS = 4.0
_LEAST_REPEATS, _LEAST_WINS = 10, 4
_RARE = 0.005
_SHORT_GAME_MOVES = 8
# With fewer payments that differ between the seats, two of them may have fared alike by chance.
_PAYMENTS_PER_SEAT = 4

Sides = tuple[tuple[str, ...], ...]
"""The names of the seats on each side that has several."""


class GameTraits(NamedTuple):
    turns: int
    """The number of turns that were played."""
    kind: GameKind
    is_guessed: bool
    """Rewards that random play has not reached may show another kind."""
    sides: Sides | None
    """`None` if the rewards were too few to tell."""
    rarely_pays: bool
    """Rewards other than the usual one, such as a constant cost per step, are rare."""
    is_large: bool
    """Its episodes are long, and its positions seldom came again."""


class GameWatch:
    def __init__(self, game: Game) -> None:
        self._game, seats = game, len(game.seats)
        self.longest_episode = 0
        """In one seat's moves, counting the episodes that have not ended."""
        self.returns: list[np.ndarray] = []
        """Each seat's return, for the episodes that ended."""
        self.masked: dict[int, bool] = {}
        """For each seat that has moved, whether it was ever given a mask."""
        self._turns = 0
        self._paid: list[np.ndarray] = []
        self._movers: list[int] = []
        self._return, self._moves = np.zeros(seats), np.zeros(seats, int)
        self._before: tuple[Turn, Hashable] | None = None
        self._outcomes: dict[Hashable, Hashable] = {}
        self._repeats = np.zeros(seats, int)
        self._foreseeable = True

    @property
    def rewarded(self) -> bool:
        return bool(self._paid) and bool(np.any(self._paid))

    def note(self, turn: Turn, seen: Hashable, action: Hashable) -> None:
        """`seen` stands for the turn's observation, and `action` for the one that led to it."""
        self._turns += 1
        if not turn.leaving and not self.masked.get(turn.seat):
            self.masked[turn.seat] = own_mask(turn.observation, turn.info) is not None
        if turn.paid is not None and self._before is not None:
            self._paid.append(turn.paid)
            self._movers.append(self._before[0].seat)
            self._return += turn.paid
        if self._before is not None:
            self._compare(*self._before, action, turn, seen)
        self._before = None if turn.last else (turn, seen)
        self._moves[turn.seat] += not turn.leaving
        self.longest_episode = max(self.longest_episode, int(self._moves[turn.seat]))
        if turn.last:
            self.returns.append(self._return)
            self._return, self._moves = np.zeros_like(self._return), np.zeros_like(self._moves)

    def traits(self) -> GameTraits:
        paid = np.array(self._paid)
        rare = len(paid) > 1 / _RARE and (paid != np.median(paid, axis=0)).any(axis=1).mean() < _RARE
        large = self.longest_episode > _SHORT_GAME_MOVES and self._repeats.sum() < len(self._outcomes) / 3
        kind, names = self._kind(), self._game.names
        guessed = len(names) > 1 and (kind == "team" or not self.rewarded)
        sides = sides_shown(names, np.reshape(self.returns, (-1, len(names))), paid.reshape(-1, len(names)))
        return GameTraits(self._turns, kind, guessed, sides, bool(rare), bool(large))

    def _kind(self) -> GameKind:
        seats, in_turn = len(self._game.seats), not self._game.simultaneous
        if seats == 1 or not self.rewarded:
            return "rivals" if seats > 1 and in_turn else "team"
        paid, returns = np.array(self._paid), np.reshape(self.returns, (-1, seats))
        if is_zero_sum(paid):
            solvable = seats == 2 and in_turn and self._foreseeable and self._repeats.min() >= _LEAST_REPEATS
            return "minimax" if solvable else "rivals"
        constant_sum = (
            len(returns) > 1 and np.ptp(returns, axis=0).any() and is_zero_sum(returns - returns[0])
        )
        winners = (returns > 0).sum(axis=1)
        paid_once = paid.any(axis=1).sum() == winners.sum() >= _LEAST_WINS
        race = paid_once and winners.max() == 1 and (returns > 0).any(axis=0).sum() > 1
        for mover in set(self._movers):  # What each move costs its mover sets nobody against another.
            paid[np.equal(self._movers, mover)] -= np.median(paid[np.equal(self._movers, mover)], axis=0)
        return "rivals" if constant_sum or race or _opposed(paid) or _opposed(returns) else "team"

    def _compare(self, before: Turn, saw: Hashable, action: Hashable, turn: Turn, seen: Hashable) -> None:
        """Nothing is hidden from a mover whose observation and action always lead to the same."""
        if before.leaving:
            self._foreseeable &= turn.leaving  # Nobody plays on alone.
        elif turn.paid is not None and turn.truncated and not turn.terminated:
            self._foreseeable &= not turn.paid.any()  # Minimax would not learn from it.
        elif turn.paid is not None:
            outcome = turn.paid.tobytes(), None if turn.terminated else seen
            self._repeats[before.seat] += (saw, action) in self._outcomes
            self._foreseeable &= self._outcomes.setdefault((saw, action), outcome) == outcome


def is_zero_sum(rewards: np.ndarray) -> bool:
    """Along the last axis, up to rounding."""
    return bool((np.abs(rewards.sum(axis=-1)) <= 1e-6 * np.abs(rewards).max(axis=-1)).all())


def kind_shown(returns: np.ndarray) -> GameKind | None:
    """From `[episodes, seats]` of training, if those leave no doubt."""
    if len(_uneven(returns)) >= _LEAST_WINS and (is_zero_sum(returns) or _opposed(returns)):
        return "rivals"
    return "team" if not len(_uneven(returns)) and (returns[:, 0] > 0).sum() >= _LEAST_REPEATS else None


def sides_shown(names: list[str], returns: np.ndarray, paid: np.ndarray) -> Sides | None:
    """From the rewards of whole episodes and of single steps, both `[count, seats]`.

    Seats are on one side if they were always paid alike, or if their returns rise and fall together against
    the others'. So are seats of one name, such as red_0 and red_1 beside blue_0, unless they are opposed.
    """
    seats, families = len(names), np.array([name.rstrip("0123456789") for name in names])
    if seats < 3:
        return ()
    if not (telling := [x for x in (returns, paid) if len(_uneven(x)) >= _PAYMENTS_PER_SEAT * seats]):
        return None
    correlations = _correlations(returns - returns.mean(axis=1, keepdims=True))
    allied = (correlations > 0.5) & (correlations * np.sqrt(len(returns)) > _STANDARD_ERRORS)
    for rewards in telling:
        alike = np.unique(rewards.T, axis=0, return_inverse=True)[1]
        allied |= alike == alike[:, None]
    if len(set(families)) > 1:
        opposed = _correlations(returns) * np.sqrt(len(returns)) < -_STANDARD_ERRORS
        allied |= (families == families[:, None]) & ~opposed
    first_ally = allied.argmax(axis=1)
    sides = [tuple(np.compress(first_ally == first, names).tolist()) for first in np.unique(first_ally)]
    return tuple(side for side in sides if 1 < len(side) < seats)


def _uneven(rewards: np.ndarray) -> np.ndarray:
    """The rows in which the seats were not all paid the same."""
    return rewards[(rewards != rewards[:, :1]).any(axis=1)]


def _correlations(rewards: np.ndarray) -> np.ndarray:
    """`[seats, seats]`, with 0 for a seat whose reward never varies."""
    if len(rewards) < 2:
        return np.zeros((rewards.shape[1],) * 2)
    centred = (rewards - rewards.mean(axis=0)) * (np.ptp(rewards, axis=0) > 0)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=0), np.finfo(float).tiny)
    return unit.T @ unit


def _opposed(rewards: np.ndarray) -> bool:
    return bool(_correlations(rewards).min() * np.sqrt(len(rewards)) < -_STANDARD_ERRORS)

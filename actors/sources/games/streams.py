"""From the turns of games to streams of transitions, in either of two ways."""

from typing import NamedTuple, Protocol

import numpy as np

from raybow.actors.adders.ragged import RaggedAdder
from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps
from raybow.actors.sources.games.turns import Turn
from raybow.actors.sources.games.watch import is_zero_sum
from raybow.common.errors import RunError
from raybow.common.specs.env_spec import Observations


class Move(NamedTuple):
    """One that waits for its outcome. Each array has one row."""

    seat: int
    action: np.ndarray
    explored: np.ndarray
    learnt: np.ndarray
    memory: np.ndarray


class Streams(Protocol):
    def restart(self, game: int) -> None:
        """A new episode begins, whether the last has ended or broken off."""

    def show(self, game: int, turn: Turn, observation: Observations) -> None: ...

    def moved(self, game: int, move: Move) -> None: ...


class BySeat:
    """A seat's transition runs from its own turn to its next, with all that it was paid between."""

    def __init__(self, adder: RaggedAdder, games: int, seats: int, no_move: Move) -> None:
        self._adder, self._seats, self._no_move = adder, seats, no_move
        self._moves: list[dict[int, Move]] = [{} for _ in range(games)]

    def restart(self, game: int) -> None:
        self._moves[game].clear()

    def show(self, game: int, turn: Turn, observation: Observations) -> None:
        stream = game * self._seats + turn.seat
        if move := self._moves[game].pop(turn.seat, None):
            kind, discount = LAST if turn.leaving else MID, float(not turn.terminated)
            _add(self._adder, stream, move, kind, turn.reward, discount, observation)
        elif not turn.leaving:
            _add(self._adder, stream, self._no_move, FIRST, 0, 1, observation)

    def moved(self, game: int, move: Move) -> None:
        self._moves[game][move.seat] = move


class Minimax:
    """A transition runs to the next turn, whoever's that is. The other seat's value counts negatively.

    So the values are those of perfect play, however well the games were played. A change of seat has the
    root of the discount, so that the discount still counts from a seat's turn to its next.
    """

    def __init__(self, adder: RaggedAdder, discount: float, no_move: Move) -> None:
        self._adder, self._no_move = adder, no_move
        self._change = -(discount**-0.5) if discount else 0.0  # The adder multiplies it by the discount.
        self._moves: dict[int, Move] = {}

    def restart(self, game: int) -> None:
        self._moves.pop(game, None)

    def show(self, game: int, turn: Turn, observation: Observations) -> None:
        if move := self._moves.pop(game, None):
            assert turn.paid is not None
            if turn.paid.any() and not is_zero_sum(turn.paid):
                raise RunError(
                    f"A move paid {turn.paid.tolist()}, which does not sum to 0, as game.kind=minimax "
                    "assumes. Start a new run with --set game.kind=rivals."
                )
            discount = 0.0 if turn.terminated else 1.0 if turn.seat == move.seat else self._change
            if turn.truncated and not turn.terminated:  # Nothing says whose turn would have come.
                move = move._replace(learnt=np.array([False]))
            kind = LAST if turn.leaving else MID
            _add(self._adder, game, move, kind, turn.paid[move.seat], discount, observation)
        elif not turn.leaving:
            _add(self._adder, game, self._no_move, FIRST, 0, 1, observation)

    def moved(self, game: int, move: Move) -> None:
        self._moves[game] = move


def _add(
    adder: RaggedAdder, stream: int, move: Move, kind: int, reward: float, discount: float, seen: Observations
) -> None:
    numbers = np.array([[reward], [discount]], np.float32)
    steps = Steps(np.array([kind], np.int8), numbers[0], numbers[1], seen, learnt=move.learnt)
    adder.add(stream, move.action, move.explored, steps, move.memory)

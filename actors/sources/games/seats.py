"""The sources for games, in which each row shows the turn of one seat at a time."""

from functools import partial

import numpy as np

from raybow.actors.sources.envs.batch import EnvList
from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps
from raybow.actors.sources.games.seated import SeatedGame
from raybow.actors.sources.games.watch import is_zero_sum
from raybow.actors.sources.lockstep import Lockstep
from raybow.actors.sources.protocol import Moves, Turns, Viewpoint
from raybow.common.config import Config
from raybow.common.errors import RunError
from raybow.common.specs.env_spec import MASK
from raybow.common.specs.game import own_mask


class Seats(Lockstep):
    """A seat's transition runs from its own turn to its next, with all that it was paid between."""

    in_lockstep = False

    def __init__(self, envs: EnvList, config: Config) -> None:
        super().__init__(envs, config.agent.discount)
        self._games: list[SeatedGame] = envs.members
        self._seating = envs.spec.seating()
        self._game = game = self._seating.game
        self.seats, self.sides = len(game.seats), game.sides(config.game.kind, config.game.sides)
        self.streams = self.size * self.seats
        self.takes_turns = not game.simultaneous and config.game.kind != "minimax"
        self._has_moved = np.zeros((self.size, self.seats), bool)

    def viewpoint(self, row: int) -> Viewpoint:
        turn = self._games[row].turn
        seat, mask = self._game.seats[turn.seat], own_mask(turn.observation, turn.info)
        widen = partial(self._seating.widened, turn.seat, self.masks.actions)
        actions = self._game.actions[seat.actions]
        return Viewpoint(turn.observation, mask, turn.info, seat.name, actions, widen)

    def _turns(self, steps: Steps) -> Turns:
        seats, leaving, unknown = np.array(
            [(game.turn.seat, game.turn.leaving, not game.mask_is_known) for game in self._games]
        ).T
        if MASK in steps.observation:
            steps.observation[MASK][unknown > 0] = False  # An empty mask stands for an unknown one.
        at, asked = (self._rows, seats), leaving == 0
        self._has_moved[steps.first] = False
        own = steps._replace(step_type=_step_types(self._has_moved[at], asked))
        self._has_moved[at] = asked
        return Turns(own, steps, self._rows * self.seats + seats, asked, self._legal(steps))


class MinimaxSeats(Seats):
    """A transition runs to the next turn, whoever's that is. The other seat's value counts negatively.

    So the values are those of perfect play, however well the games were played. A change of seat has the
    root of the discount, so that the discount still counts from a seat's turn to its next.
    """

    def __init__(self, envs: EnvList, config: Config) -> None:
        super().__init__(envs, config)
        discount = config.agent.discount
        self._change = -(discount**-0.5) if discount else 0.0  # The adder multiplies it by the discount.
        self._movers, self._moved = np.zeros(self.size, int), np.zeros(self.size, bool)

    def for_learning(self, moves: Moves, turns: Turns) -> tuple[Moves, Turns]:
        """Each game is one stream."""
        moved, learnt = self._moved & turns.episodes.moved, moves.learnt.copy()
        reward, discount = np.zeros((2, self.size), np.float32)
        for row in np.flatnonzero(moved).tolist():
            turn, mover = self._games[row].turn, self._movers[row]
            if turn.paid is None or self.envs.spec.elapsed:
                raise RunError("game.kind=minimax does not go with elapsed times. Set game.kind=rivals.")
            if turn.paid.any() and not is_zero_sum(turn.paid):
                raise RunError(
                    f"A move paid {turn.paid.tolist()}, which does not sum to 0, as game.kind=minimax "
                    "assumes. Start a new run with --set game.kind=rivals."
                )
            reward[row] = turn.paid[mover]
            discount[row] = 0.0 if turn.terminated else 1.0 if turn.seat == mover else self._change
            if turn.truncated and not turn.terminated:  # Nothing says whose turn would have come.
                learnt[row] = False
        self._movers, self._moved = turns.streams % self.seats, turns.asked
        steps = Steps(_step_types(moved, turns.asked), reward, discount, turns.steps.observation)
        return moves._replace(learnt=learnt), turns._replace(steps=steps, streams=self._rows)


def _step_types(has_moved: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """A seat that is out before its first move gets a FIRST that asks for no action."""
    return np.where(has_moved, np.where(asked, MID, LAST), FIRST).astype(np.int8)

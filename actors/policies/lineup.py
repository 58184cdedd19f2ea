"""Policies that share a game's moves out between others, for a match."""

import numpy as np

from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.specs.action_masks import MaskFormat


class Lineup:
    """`own` moves for the streams that `ours` marks, and `opponent` for all others."""

    def __init__(self, own: Policy, opponent: Policy, ours: np.ndarray) -> None:
        self._own, self._opponent, self._ours = own, opponent, ours

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        ours = self._ours[turns.streams]
        moves = self._own.act(turns._replace(asked=turns.asked & ours), forced)
        theirs = self._opponent.act(turns._replace(asked=turns.asked & ~ours), forced)
        actions = theirs.actions.copy()
        actions[ours] = moves.actions[ours]
        return moves._replace(actions=actions, exact={**moves.exact, **theirs.exact})


class RandomOpening:
    """Makes the first moves of one episode in each row at random. Rows with one seed get the same ones."""

    def __init__(self, inner: Policy, masks: MaskFormat, seeds: np.ndarray, moves: int) -> None:
        self._inner, self._masks = inner, masks
        self._rngs = [np.random.default_rng(seed) for seed in seeds]
        self._left = np.full(len(seeds), moves)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        forced = forced.copy()
        for row in np.flatnonzero(turns.asked & (self._left > 0)).tolist():
            forced[row] = self._masks.random(self._rngs[row], turns.legal[row, None])[0]
        self._left -= turns.asked
        return self._inner.act(turns, forced)

"""Epsilon-greedy exploration for seats that take turns, where one's blunder is part of another's outcome."""

import numpy as np

from raybow.actors.exploration.epsilon import Ladder
from raybow.actors.exploration.random_actions import random_actions, some_parts
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.config import Config


class AnnouncedExploration:
    """A move is learnt from only if no other seat may explore before the mover's next turn.

    Otherwise the values would count on the others' blunders. To drop just those moves that a blunder did
    follow would be wrong too: it would favour the outcomes after which the others get fewer turns. So a seat
    announces that it will explore, and does so once all the others have moved since.
    """

    def __init__(self, inner: Policy, source: Source, config: Config, schedule: Schedule) -> None:
        self._inner, self._masks, self._rng = inner, source.masks, schedule.rng
        self._ladder = Ladder(config, schedule, source.size)
        # By row and seat: it will explore; its last move is being learnt from, and waits for its outcome.
        self._announced, self._learning = np.zeros((2, source.size, source.seats), bool)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        rng, (rows, seats), begins = self._rng, self._announced.shape, turns.episodes.first
        at, chances = np.divmod(turns.streams, seats), np.minimum(self._ladder.epsilons(), 1 / seats)
        self._announced[begins] = (rng.random((rows, seats)) < chances[:, None])[begins]
        self._learning[begins] = self._learning[at] = False
        waiting = self._announced[at] & turns.asked
        exploring = waiting & ~self._learning.any(axis=1)
        self._announced[at] = False
        self._learning[at] = learnt = turns.asked & ~self._announced.any(axis=1)
        self._announced[at] = (waiting & ~exploring) | (turns.asked & (rng.random(rows) < chances))
        if exploring.any():
            forced = forced.copy()
            forced[exploring] = some_parts(rng, random_actions(rng, self._masks, turns.legal[exploring]))
        return self._inner.act(turns, forced)._replace(learnt=learnt)

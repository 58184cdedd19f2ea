"""While an agent finds no reward, some of its episodes go looking for what has not been seen yet."""

import numpy as np

from raybow.actors.exploration.novelty import CELLS, Novelty
from raybow.actors.exploration.random_actions import HeldActions
from raybow.actors.policies import Policy
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.config import ExplorationConfig
from raybow.common.messages import Arrays
from raybow.common.specs.env_spec import MASK

# Costs of so many sizes tell better from worse by themselves.
_INFORMATIVE_REWARDS = 8
# After so many steps of all streams with no action that is new in its place, the search is over.
_MOST_STEPS_WITHOUT_NEWS = 50_000
_RANDOM_SHARE = 0.05
_LONGEST_HOLD_STEPS = 100
_LOG_TEMPOS = np.log(4), np.log(64)  # in steps


class Scouts:
    """Their share of the episodes falls to 0 as the agent makes finds in its own episodes.

    A find is a reward above 0, or the true end of an episode whose every step had a cost.
    """

    def __init__(
        self,
        inner: Policy,
        source: Source,
        config: ExplorationConfig,
        rng: np.random.Generator,
        cells: int = CELLS,
    ) -> None:
        self._inner, self._masks, self._rng = inner, source.masks, rng
        self._share, self._enough, self._finds = config.scout_share, config.scout_finds, 0
        self._streams = streams = source.streams
        self._novelty: Novelty | None = Novelty(source.masks.size, cells)
        self._held = HeldActions(source.masks, streams)
        self._rewards: set[float] = set()
        self._scouting, self._all_costs = np.zeros((2, streams), bool)
        self._tempos, self._ages = np.ones((2, streams))
        self._places, self._actions = np.zeros(streams, np.uint64), np.zeros(streams, int)  # the latest

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        if self._novelty is None:
            return self._inner.act(turns, forced)
        self._count_finds(turns)
        actions = self._search(self._novelty, turns)
        moves = self._inner.act(
            turns, np.where(self._scouting[turns.streams], actions, forced).astype(np.int32)
        )
        self._actions[turns.streams] = moves.actions
        exhausted = self._novelty.steps_without_news > _MOST_STEPS_WITHOUT_NEWS
        if self._finds >= self._enough or len(self._rewards) > _INFORMATIVE_REWARDS or exhausted:
            self._novelty = None
        return moves

    def state(self) -> Arrays:
        if self._novelty is None:
            return {"finds": np.array(self._enough)}
        return {"finds": np.array(self._finds), **self._novelty.state()}

    def restore(self, state: Arrays) -> None:
        self._finds = int(state.get("finds", 0))
        if self._finds >= self._enough:
            self._novelty = None
        elif self._novelty is not None and "rows" in state:
            self._novelty.restore(state)

    def _count_finds(self, turns: Turns) -> None:
        """Also picks the scouts among the episodes that begin."""
        at, steps, first = turns.streams, turns.steps, turns.steps.first
        found = (steps.reward > 0) | (steps.ended & (steps.discount == 0) & self._all_costs[at])
        self._finds += int((found & ~self._scouting[at]).sum())
        self._all_costs[at] = first | (self._all_costs[at] & (steps.reward < 0))
        self._rewards.update(steps.reward.tolist())
        share = self._share * (1 - self._finds / self._enough)
        self._scouting[at[first]] = self._rng.random(first.sum()) < share
        self._tempos[at[first]] = np.exp(self._rng.uniform(*_LOG_TEMPOS, size=int(first.sum())))

    def _search(self, novelty: Novelty, turns: Turns) -> np.ndarray:
        """Learns from the latest step, and returns the action that a scout would take in each row."""
        at, steps, legal, rng = turns.streams, turns.steps, turns.legal, self._rng
        x = np.concatenate([v.reshape(len(v), -1) for k, v in steps.observation.items() if k != MASK], axis=1)
        before, previous, places = self._places[at], self._actions[at], novelty.places(x)
        self._places[at] = places
        over = steps.ended & (steps.discount == 0)
        # Where a place is a whole region, an action is kept up until it has led out of it.
        crossing = novelty.coarse & (places == before) & ~steps.first & ~steps.ended
        # The last observation of a stream that has restarted is not looked at.
        learnt = steps.moved & ~crossing & (over | ~steps.first)
        novelty.learn(before[learnt], previous[learnt], places[learnt], legal[learnt], over[learnt])

        # Where all is new, a scout holds a random action, and so gets farther than by dithering.
        held = self._held.choose(rng, turns, 1.0, _LONGEST_HOLD_STEPS)
        best = novelty.best(rng, places, legal, held)
        best = np.where(crossing & self._masks.allows(legal, previous), previous, best)
        best = np.where(rng.random(len(at)) < _RANDOM_SHARE, held, best)
        if not novelty.coarse:
            return best
        # There, every other stream changes its action at a steady tempo, which swings a system up.
        self._ages[at] = (self._ages[at] + 1) * ~steps.first
        kept = (self._ages[at] % self._tempos[at] >= 1) & self._masks.allows(legal, previous)
        return np.where(at % 2, best, np.where(kept, previous, self._masks.random(rng, legal)))

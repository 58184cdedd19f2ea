"""While an agent finds no reward, some of its environments go looking for what has not been seen yet."""

import numpy as np

from raybow.actors.linear_policies import LinearPolicies
from raybow.actors.novelty import Novelty
from raybow.actors.sources.envs.protocol import Steps
from raybow.common.config import ExplorationConfig
from raybow.common.messages import Arrays
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.env_spec import MASK

# Costs of so many sizes tell better from worse by themselves.
_INFORMATIVE_REWARDS = 8
# After so many steps of all streams with no action that is new in its place, the search is over.
_MOST_STEPS_WITHOUT_NEWS = 50_000
_RANDOM_SHARE = 0.05
_LONGEST_HOLD_STEPS = 100


class Scouts:
    """They retire, one after the other, as the agent's own environments make finds.

    A find is a reward above 0, or the true end of an episode whose every step had a cost.
    """

    def __init__(self, config: ExplorationConfig, masks: MaskFormat, envs: int) -> None:
        self.finds = 0
        """By the agent itself."""
        self._masks, self._share, self._enough = masks, config.scout_share, config.scout_finds
        self._novelty: Novelty | None = (
            Novelty(masks.size) if self._share and masks.actions.is_table else None
        )
        self._scouting, self._all_costs = np.zeros(envs, bool), np.zeros(envs, bool)
        self._previous, self._crossing = np.zeros(envs, int), np.zeros(envs, bool)
        self._rewards: set[float] = set()
        self._places = np.zeros(envs, np.uint64)
        self._held, self._steps_left = np.zeros(envs, int), np.zeros(envs, int)
        self._linear: LinearPolicies | None = None

    def choose(self, rng: np.random.Generator, legal: np.ndarray, forced: np.ndarray) -> np.ndarray:
        """Puts their actions in the place of those that exploration has `forced`."""
        if self._novelty is None:
            return forced
        # Where all is new, a scout holds a random action, and so gets farther than by dithering.
        envs, anew = len(legal), (self._steps_left <= 0) | ~self._masks.allows(legal, self._held)
        self._held[anew] = self._masks.random(rng, legal)[anew]
        self._steps_left = (
            np.where(anew, np.minimum(rng.zipf(2, envs), _LONGEST_HOLD_STEPS), self._steps_left) - 1
        )
        best = self._novelty.best(rng, self._places, legal, self._held)
        best = np.where(self._crossing & self._masks.allows(legal, self._previous), self._previous, best)
        # Not before the table has its scale, which their wide swings would make too coarse.
        if self._linear is not None and self._novelty.coarse:
            best = np.where(self._linear.playing, self._linear.best(legal), best)
        actions = np.where(rng.random(envs) < _RANDOM_SHARE, self._held, best)
        return np.where(self._scouting, actions, forced).astype(np.int32)

    def observe(self, rng: np.random.Generator, actions: np.ndarray, steps: Steps, legal: np.ndarray) -> None:
        if self._novelty is None:
            return
        moved, over, first = steps.moved, steps.ended & (steps.discount == 0), steps.first
        found = (steps.reward > 0) | (over & self._all_costs)
        self.finds += int((found & ~self._scouting).sum())
        self._all_costs = first | (self._all_costs & (steps.reward < 0))
        self._rewards.update(steps.reward.tolist())
        exhausted = self._novelty.steps_without_news > _MOST_STEPS_WITHOUT_NEWS
        if self.finds >= self._enough or len(self._rewards) > _INFORMATIVE_REWARDS or exhausted:
            self._novelty = self._linear = None
            return
        entries = [v.reshape(len(v), -1) for name, v in steps.observation.items() if name != MASK]
        x = np.concatenate(entries, axis=1)
        if self._linear is None and LinearPolicies.fit(self._masks.size, x):
            self._linear = LinearPolicies(len(x), self._masks.size, x.shape[1])
        before, self._places = self._places, self._novelty.places(x)
        self._previous = actions
        self._crossing = self._novelty.coarse & (self._places == before) & ~first & ~steps.ended
        moved &= ~self._crossing
        moved &= over | ~first  # The last observation of a stream that has restarted is not looked at.
        self._novelty.learn(before[moved], actions[moved], self._places[moved], legal[moved], over[moved])
        if first.any():
            share = self._share * (1 - self.finds / self._enough)
            self._scouting[first] = rng.random(first.sum()) < share
        if self._linear is not None:
            self._linear.observe(x, found)
            self._linear.begin(rng, first, self._scouting)

    def state(self) -> Arrays:
        if self._novelty is None:
            return {"finds": np.array(self._enough)}
        return {"finds": np.array(self.finds), **self._novelty.state()}

    def restore(self, state: Arrays) -> None:
        self.finds = int(state.get("finds", 0))
        if self.finds >= self._enough:
            self._novelty = None
        elif self._novelty is not None and "rows" in state:
            self._novelty.restore(state)

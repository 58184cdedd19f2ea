"""The source for simulators with one agent each."""

import numpy as np

from raybow.actors.sources.envs.protocol import BatchedEnv, Steps
from raybow.actors.sources.protocol import Moves, Turns, Viewpoint
from raybow.common.specs.row_rules import RowRules


class Lockstep:
    in_lockstep, takes_turns = True, False

    def __init__(self, envs: BatchedEnv) -> None:
        self.envs, self.size, self.masks = envs, envs.size, envs.spec.mask_format()
        self.seats, self.sides = 1, np.ones((1, 1), bool)
        self._rows, self._rng = np.arange(envs.size), np.random.default_rng(0)
        self._rules = RowRules(envs.spec)
        self._latest: Turns

    def reset(self) -> Turns:
        self._latest = self._turns(self.envs.reset())
        return self._latest

    def step(self, moves: Moves, active: np.ndarray | None = None) -> Turns:
        actions = moves.actions
        if active is not None and not active.all():  # A vector steps them too, so they need legal actions.
            actions = actions.copy()
            actions[~active] = self.masks.random(self._rng, self._latest.legal[~active])
        self._latest = self._turns(self.envs.step(actions, active, moves.exact))
        return self._latest

    def viewpoint(self, row: int) -> Viewpoint:
        return Viewpoint(*self.envs.view(row), None, self.masks.actions, lambda action: action)

    def for_learning(self, moves: Moves, turns: Turns) -> tuple[Moves, Turns]:
        return moves, turns

    def _turns(self, steps: Steps) -> Turns:
        asked = ~steps.ended if steps.final is None else np.ones(self.size, bool)
        return Turns(steps, steps, self._rows, asked, self._legal(steps))

    def _legal(self, steps: Steps) -> np.ndarray:
        return self._rules.narrowed(steps.legal(self.masks), steps.observation)

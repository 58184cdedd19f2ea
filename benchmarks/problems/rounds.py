"""Tasks of ten independent rounds, in each of which the best action pays 1."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Rounds(gymnasium.Env):
    """The observation does not show which round it is."""

    def draw(self) -> Any:
        """Sets up a round, and gives its observation."""
        raise NotImplementedError

    def pay(self, action: Any) -> float:
        raise NotImplementedError

    def at_random(self) -> Any:
        return self.action_space.sample()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._round = 0
        return self.draw(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward, self._round = float(self.pay(action)), self._round + 1
        return self.draw(), reward, self._round == 10, False, {}


class Wide(Rounds):
    """The action goes to ±100, but pays only within 1 of a set point that lies within ±1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-100, 100, (1,))
    centre, reach = 0.0, 1.0

    def draw(self) -> np.ndarray:
        x = np.float32(self.np_random.uniform(-1, 1, 2))
        self._wanted = self.centre + self.reach * (0.7 * x[0] - 0.3 * x[1])
        return x

    def pay(self, action: Any) -> float:
        return max(0, 1 - abs(np.ravel(action)[0] - self._wanted) / self.reach)


class OffCentre(Wide):
    """The same from 0 to 1,000, with set points around 437."""

    action_space = spaces.Box(0, 1_000, (1,))
    centre, reach = 437.0, 10.0


class Quantity(Wide):
    """A whole number from 0 to 2,000, which pays within 500 of the right one."""

    action_space = spaces.Discrete(2_001)
    centre, reach = 900.0, 500.0


class Masked(Rounds):
    """Four parts of ten values, half of them masked. Each pays a quarter for the value that stands out."""

    observation_space, action_space = spaces.Box(0, 1, (4, 10)), spaces.MultiDiscrete([10] * 4)

    def draw(self) -> np.ndarray:
        rng, parts = self.np_random, np.arange(4)
        self._legal, self._wanted = rng.random((4, 10)) < 0.5, rng.integers(10, size=4)
        self._legal[parts, self._wanted] = True
        shown = rng.uniform(0, 0.3, (4, 10))
        shown[parts, self._wanted] = 1
        return np.float32(shown)

    def at_random(self) -> np.ndarray:
        return self.action_space.sample(tuple(np.int8(self._legal)))

    def action_masks(self) -> np.ndarray:
        return self._legal.ravel()

    def pay(self, action: Any) -> float:
        return np.mean(action == self._wanted)


class Board(Rounds):
    """The right action is one cell's code, on a board of random codes."""

    observation_space, action_space = spaces.Box(0, 4, (6, 6, 2), np.uint8), spaces.Discrete(5)

    def draw(self) -> np.ndarray:
        self._board = self.np_random.integers(5, size=(6, 6, 2), dtype=np.uint8)
        return self._board

    def pay(self, action: Any) -> float:
        return action == self._board[2, 3, 1]

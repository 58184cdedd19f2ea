"""The tasks of the race against PPO. The peer's own environment imports this too."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces


class Task(NamedTuple):
    env: str
    goal: float
    ppo_is_tuned: bool
    """Whether RL Zoo has settings for it. Otherwise PPO runs with the library's defaults."""


TASKS = {
    "CartPole": Task("CartPole-v1", 475, True),
    "MountainCar": Task("MountainCar-v0", -120, True),
    "LunarLander": Task("LunarLander-v3", 200, True),
    "DoorKey": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 0.9, True),
    "Taxi": Task("Taxi-v4", 7, False),  # masked
    "Acrobot": Task("Acrobot-v1", -100, True),
    "Unlock": Task("minigrid:MiniGrid-Unlock-v0", 0.9, True),  # sparse
    "FrozenLake": Task("FrozenLake-v1", 0.68, False),  # stochastic
    "Breakout": Task("MinAtar/Breakout-v0", 10, False),  # a board
    "Courier": Task(f"{__file__}:Courier", 8, False),  # a nest
}
FRESH_EPISODES = 200


def confirms(returns: list[float], goal: float) -> bool:
    """Fresh episodes do unless they show, at 95%, that the mean is below the goal."""
    return bool(np.mean(returns) + 1.645 * np.std(returns) / np.sqrt(len(returns)) >= goal)


class Courier(gymnasium.Env):
    """Fetches parcels and brings them to their addresses, in gusts of wind. Each of the two pays 1."""

    _PLACE, _MOVES = spaces.Box(-1, 1, (2,)), np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])
    observation_space = spaces.Dict(position=_PLACE, parcel=_PLACE, address=_PLACE, loaded=spaces.Discrete(2))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._time, self._state = 0, {name: self._somewhere() for name in ("position", "parcel", "address")}
        self._state["loaded"] = 0
        return dict(self._state), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        state, self._time = self._state, self._time + 1
        move = 0.15 * self._MOVES[action] + self.np_random.normal(0, 0.03, 2)
        state["position"] = np.float32(np.clip(state["position"] + move, -1, 1))
        aim = "address" if state["loaded"] else "parcel"
        if arrived := np.abs(state["position"] - state[aim]).max() < 0.2:
            state[aim], state["loaded"] = self._somewhere(), 1 - state["loaded"]
        return dict(state), float(arrived), False, self._time == 100, {}

    def _somewhere(self) -> np.ndarray:
        return np.float32(self.np_random.uniform(-1, 1, 2))

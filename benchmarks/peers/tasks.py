"""The tasks of the race. RL Zoo has tuned PPO for each. The peers' own environment imports this too."""

from typing import NamedTuple

import numpy as np


class Task(NamedTuple):
    env: str
    goal: float
    continuous: bool = False


# A goal is Gymnasium's own threshold, 0.9 in a maze, or for a walker half of RL Zoo's PPO's return.
LONG = {
    "LunarLander": Task("LunarLander-v3", 200),
    "Unlock": Task("minigrid:MiniGrid-Unlock-v0", 0.9),
    "KeyCorridor": Task("minigrid:MiniGrid-KeyCorridorS3R1-v0", 0.9),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 200, True),
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 9_100, True),
    "HalfCheetah": Task("HalfCheetah-v5", 2_900, True),
    "Hopper": Task("Hopper-v5", 1_200, True),
    "Walker2d": Task("Walker2d-v5", 1_700, True),
}
# PPO needs seconds for these.
SHORT = {
    "CartPole": Task("CartPole-v1", 475),
    "MountainCar": Task("MountainCar-v0", -120),
    "Acrobot": Task("Acrobot-v1", -100),
}
TASKS = LONG | SHORT
FRESH_EPISODES = 100


def confirms(returns: list[float], goal: float) -> bool:
    """Fresh episodes do unless they show, at 95%, that the mean is below the goal."""
    return bool(np.mean(returns) + 1.645 * np.std(returns) / np.sqrt(len(returns)) >= goal)

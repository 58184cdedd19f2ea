"""Rules that control Gymnasium's tasks, for the logs that `logs.py` learns from."""

import numpy as np


def balance(observation: np.ndarray) -> int:
    """CartPole: push toward where the pole is about to be."""
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def lean(observation: np.ndarray) -> int:
    """CartPole, badly: push toward where the pole is."""
    return int(observation[2] > 0)


def land(observation: np.ndarray) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return int(heuristic(_Discrete, observation))


def drop(observation: np.ndarray) -> int:
    """LunarLander, badly: stay level, and brake too little."""
    action = land(observation)
    return 0 if action == 2 and observation[3] > -0.8 else action


def order_daily(observation: dict) -> int:
    """The shop, badly: two cases every day."""
    return min(2, int(observation["action_mask"].sum()) - 1)


class _Discrete:
    """What Gymnasium's heuristic asks of its environment."""

    class unwrapped:
        continuous = False

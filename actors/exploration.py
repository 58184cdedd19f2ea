"""Random actions: how often each environment takes one, and which."""

import numpy as np

from raybow.common.config import ExplorationConfig


def apex_ladder(count: int) -> np.ndarray:
    """Epsilons from 0.4 down to 0.4 ** 8, as in Horgan et al. (2018)."""
    return 0.4 ** (1 + 7 * np.arange(count) / max(count - 1, 1))


class Exploration:
    """The epsilons of one actor's environments. Each environment of the run has a rung of the ladder."""

    def __init__(self, config: ExplorationConfig, *, noisy: bool, actor: int, actors: int, envs: int) -> None:
        self._config = config
        if config.epsilon_end != "auto":
            self._end = np.full(envs, config.epsilon_end)
        else:
            self._end = np.zeros(envs) if noisy else apex_ladder(actors * envs)[actor::actors]

    def epsilons(self, steps: int) -> np.ndarray:
        config = self._config
        left = max(0.0, 1 - steps / config.decay_steps) if config.decay_steps else 0.0
        return self._end + left * (config.epsilon_start - self._end)


def explore(
    rng: np.random.Generator, best: np.ndarray, epsilons: np.ndarray, legal: np.ndarray
) -> np.ndarray:
    """Replaces each action, with its chance, by one drawn evenly from those that are `legal [N, actions]`."""
    random = np.where(legal, rng.random(legal.shape), -1).argmax(axis=1)
    return np.where(rng.random(len(best)) < epsilons, random, best)

"""Random actions: how often each environment takes one, which, and for how long."""

import numpy as np

from raybow.common.config import ExplorationConfig


def apex_ladder(count: int) -> np.ndarray:
    """Epsilons from 0.4 down to 0.4 ** 8, as in Horgan et al. (2018)."""
    return 0.4 ** (1 + 7 * np.arange(count) / max(count - 1, 1))


class Exploration:
    """Explores in one actor's environments. Each environment of the run has a rung of the ladder.

    While epsilon decays, every other environment holds a random action for a heavy-tailed number of steps
    (Dabney et al., 2021). Independent ones never swing a pendulum up, and held ones waste steps in a maze.
    """

    def __init__(self, config: ExplorationConfig, *, noisy: bool, actor: int, actors: int, envs: int) -> None:
        self._config, self._noisy, self._actor = config, noisy, actor
        self._held = np.zeros(envs, np.int64)
        self._steps_left = np.zeros(envs, np.int64)
        self._actors = 0
        self.share_ladder(actors)

    def share_ladder(self, actors: int) -> None:
        """A run's actors may grow in number."""
        if actors <= self._actors:
            return
        config, noisy, envs, self._actors = self._config, self._noisy, len(self._held), actors
        rungs = np.arange(actors * envs)[self._actor :: actors]
        if isinstance(config.epsilon_end, float):
            self._end = np.full(envs, config.epsilon_end)
        elif config.epsilon_end == "auto" and noisy:
            self._end = np.zeros(envs)
        else:
            self._end = apex_ladder(actors * envs)[rungs]
        self._longest_holds = np.where(rungs % 2, config.longest_hold_steps, 1)

    def epsilons(self, progress: int) -> np.ndarray:
        config = self._config
        left = max(0.0, 1 - progress / config.decay_steps) if config.decay_steps else 0.0
        return self._end + left * (config.epsilon_start - self._end)

    def choose(
        self, rng: np.random.Generator, progress: int, best: np.ndarray, legal: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        """The actions to play. `legal` is `[N, actions]`, and `first` marks the episodes that just began."""
        envs = len(best)
        holding = (self._steps_left > 0) & ~first & legal[np.arange(envs), self._held]
        starting = ~holding & (rng.random(envs) < self.epsilons(progress))
        self._steps_left *= holding
        if starting.any():
            longest = self._longest_holds if progress < self._config.decay_steps else 1
            self._held[starting] = np.where(legal, rng.random(legal.shape), -1).argmax(axis=1)[starting]
            self._steps_left[starting] = np.minimum(rng.zipf(2, envs), longest)[starting]
        self._steps_left -= holding | starting
        return np.where(holding | starting, self._held, best)

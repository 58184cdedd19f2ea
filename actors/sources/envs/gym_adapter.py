"""Shows a Gymnasium environment as a dm_env environment."""

from typing import Any

import dm_env
from dm_env import StepType, TimeStep

from raybow.actors.sources.envs.old_gym import CurrentApi
from raybow.actors.sources.envs.reading import Opening, to_float
from raybow.actors.sources.envs.spaces import converter, to_spec
from raybow.actors.sources.envs.wrappers import is_a, layers

_MID, _LAST = StepType.MID, StepType.LAST  # Looking a member up takes as long as a function call.


class GymnasiumEnv(dm_env.Environment):
    """Termination is LAST with discount 0. Truncation alone is LAST with discount 1, so it bootstraps."""

    def __init__(self, env: Any, seed: int) -> None:
        current = any(isinstance(layer, CurrentApi) for layer in layers(env))
        self.env = env if current else CurrentApi(env)
        self._observation_spec = to_spec(env.observation_space, "observation")
        self._observation = converter(self._observation_spec)
        self._action = int if is_a(env.action_space, "Discrete") else converter(self.action_spec())
        self._loop = env if is_a(env, "OwnLoop") else None
        self.raw: Any = None
        self.info: Any = None
        """The latest observation and info, as the environment returned them."""
        self._seed: int | None = seed
        self._ended = True

    def reset(self) -> TimeStep:
        # Seeded once: later episodes carry on with the same random stream.
        self.raw, self.info = self.env.reset(seed=self._seed)
        self._seed, self._ended = None, False
        first = dm_env.restart(self._observation(self.raw))
        return (
            first if self._loop is None else Opening(*first._replace(reward=self._loop.take_opening_reward()))
        )

    def step(self, action: Any) -> TimeStep:
        if self._ended:
            return self.reset()
        self.raw, reward, terminated, truncated, self.info = self.env.step(self._action(action))
        self._ended = terminated or truncated
        return TimeStep(
            _LAST if self._ended else _MID,
            reward if type(reward) is float else to_float(reward, "reward", 0.0),
            0.0 if terminated else 1.0,
            None if self.raw is None else self._observation(self.raw),
        )

    def reseed(self, seed: int) -> None:
        self._seed = seed

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return to_spec(self.env.action_space, "action")

    def close(self) -> None:
        self.env.close()

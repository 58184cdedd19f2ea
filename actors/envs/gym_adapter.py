"""Shows a Gymnasium environment as a dm_env environment."""

from collections.abc import Callable, Mapping
from typing import Any

import dm_env
import gymnasium
import numpy as np
from dm_env import StepType, TimeStep, specs
from gymnasium import spaces

from raybow.actors.envs.reading import to_float
from raybow.common.errors import UsageError

Convert = Callable[[Any], Any]


class GymnasiumEnv(dm_env.Environment):
    """Termination is LAST with discount 0. Truncation alone is LAST with discount 1, so it bootstraps."""

    def __init__(self, env: gymnasium.Env, seed: int) -> None:
        for attribute in ("observation_space", "action_space"):
            if getattr(env, attribute, None) is None:
                raise UsageError(f"The environment has no {attribute}. Set it in its __init__.")
        self.env = env
        self._observation_spec = _spec(env.observation_space, "observation", ())
        self._action_spec = _spec(env.action_space, "action", ())
        self._observation = _converter(self._observation_spec)
        self._action = int if isinstance(env.action_space, spaces.Discrete) else _converter(self._action_spec)
        self._seed: int | None = seed
        self._ended = True

    def reset(self) -> TimeStep:
        # Seeded once: later episodes carry on with the same random stream.
        result = self.env.reset() if self._seed is None else self.env.reset(seed=self._seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise UsageError("A Gymnasium environment's reset() must return (observation, info).")
        self._seed, self._ended = None, False
        return dm_env.restart(self._observation(result[0]))

    def step(self, action: Any) -> TimeStep:
        if self._ended:
            return self.reset()
        result = self.env.step(self._action(action))
        try:
            observation, reward, terminated, truncated, _ = result
        except (TypeError, ValueError):
            raise UsageError(
                "A Gymnasium environment's step() must return "
                "(observation, reward, terminated, truncated, info)."
            ) from None
        self._ended = terminated or truncated
        return TimeStep(
            StepType.LAST if self._ended else StepType.MID,
            reward if type(reward) is float else to_float(reward, "reward", 0.0),
            0.0 if terminated else 1.0,
            self._observation(observation),
        )

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def close(self) -> None:
        self.env.close()


def _spec(space: Any, role: str, path: tuple[Any, ...]) -> Any:
    name = ".".join(map(str, path)) or role
    match space:
        case spaces.Dict():
            return {key: _spec(child, role, (*path, key)) for key, child in space.items()}
        case spaces.Tuple():
            return tuple(_spec(child, role, (*path, index)) for index, child in enumerate(space))
        case spaces.Box() if space.dtype == bool:
            return specs.Array(space.shape, bool, name)
        case spaces.Box():
            return specs.BoundedArray(space.shape, space.dtype, space.low, space.high, name)
        case spaces.Discrete() if space.start == 0:
            return specs.DiscreteArray(int(space.n), space.dtype, name)
        case spaces.Discrete():
            return specs.BoundedArray((), space.dtype, space.start, space.start + (space.n - 1), name)
        case spaces.MultiDiscrete():
            return specs.BoundedArray(
                space.shape, space.dtype, space.start, space.start + (space.nvec - 1), name
            )
        case spaces.MultiBinary():
            return specs.BoundedArray(space.shape, space.dtype, 0, 1, name)
    label = f"{role} entry {name!r}" if path else role
    raise UsageError(
        f"The {label} is a {type(space).__name__} space, which raybow cannot learn. "
        "Encode it as numbers of a fixed shape (Box, Discrete, MultiDiscrete or MultiBinary)."
    )


def _converter(spec: Any) -> Convert:
    """Gives values the spec's dtypes. One that does not fit passes unchanged, for its reader to name it."""
    if isinstance(spec, dict):
        by_key = {key: _converter(child) for key, child in spec.items()}
        return lambda value: (
            {key: convert(value[key]) for key, convert in by_key.items() if key in value}
            if isinstance(value, Mapping)
            else value
        )
    if isinstance(spec, tuple):
        by_index = [_converter(child) for child in spec]
        return lambda value: (
            tuple(convert(child) for convert, child in zip(by_index, value, strict=False))
            if isinstance(value, tuple | list | np.ndarray)
            else value
        )
    dtype, scalar = spec.dtype, spec.shape == ()

    def convert_array(value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == dtype:
            return value
        try:
            array = np.asarray(value)
        except ValueError:
            return value
        if array.dtype != dtype and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                cast = array.astype(dtype)
            if dtype.kind == "f" or (cast == array).all():
                array = cast
        # A NumPy scalar can be a key of a dict, as a Discrete value should; a 0-d array cannot.
        return array[()] if scalar else array

    return convert_array

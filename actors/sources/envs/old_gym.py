"""Gives an environment of any generation of Gym the `reset` and `step` of today's Gymnasium."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium

from raybow.actors.sources.envs.wrappers import is_a, layers
from raybow.common.errors import UsageError


class CurrentApi(gymnasium.Wrapper):
    """`reset` and `step` are judged apart, since many environments were only half brought up to date."""

    def __init__(self, env: Any) -> None:
        for attribute in ("observation_space", "action_space"):
            if getattr(env, attribute, None) is None:
                raise UsageError(f"The environment has no {attribute}. Set it in its __init__.")
        super().__init__(gymnasium.Env())  # It would refuse the old package's environments.
        self.env = env
        self._takes_seed = _reset_takes_seed(env)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        arguments: dict[str, Any] = {} if options is None else {"options": options}
        if seed is not None and self._takes_seed:
            arguments["seed"] = seed
        elif seed is not None:
            self._seed_apart(seed)
        result = self.env.reset(**arguments)
        return (result[0], result[1] or {}) if self._has_info(result) else (result, {})

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        result = self.env.step(action)
        match result:
            case (_, _, _, _, _):
                return result
            case (observation, reward, done, Mapping() | None as info):
                truncated = bool(done and info and info.get("TimeLimit.truncated"))
                return observation, reward, bool(done) and not truncated, truncated, info or {}
        raise UsageError(
            "A Gymnasium environment's step() must return (observation, reward, terminated, truncated, "
            "info), or as in the old Gym (observation, reward, done, info)."
        )

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _seed_apart(self, seed: int) -> None:
        if isinstance(self.unwrapped, gymnasium.Env):
            gymnasium.Env.reset(self.unwrapped, seed=seed)  # This only seeds its `np_random`.
        if method := next((x.seed for x in layers(self.env) if callable(getattr(x, "seed", None))), None):
            method(seed)

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            return False
        # An observation may itself be a pair that ends in a dict.
        space: Any = self.observation_space
        pair = is_a(space, "Tuple") and len(space.spaces) == 2 and is_a(space.spaces[1], "Dict")
        return not (pair and set(result[1] or ()) == set(space.spaces[1].spaces))


def _reset_takes_seed(env: Any) -> bool:
    """The old Gym's wrappers take any keyword, and pass it on."""
    for layer in layers(env):
        try:
            parameters = inspect.signature(layer.reset).parameters
        except ValueError:  # A class from a C extension may have no signature.
            return True
        if "seed" in parameters:
            return True
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return False
    return True

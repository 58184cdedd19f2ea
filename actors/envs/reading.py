"""Reads what a dm_env environment returns, and says what is wrong where it cannot be learnt from."""

import math
from typing import Any

import dm_env
import numpy as np
from dm_env import StepType, specs

from raybow.actors.envs.faults import describe
from raybow.actors.envs.protocol import Steps
from raybow.common.errors import UsageError
from raybow.common.specs import MASK, Entry, EnvSpec

FIRST, MID, LAST = int(StepType.FIRST), int(StepType.MID), int(StepType.LAST)


def read_spec(env: dm_env.Environment) -> EnvSpec:
    try:
        observation, action = env.observation_spec(), env.action_spec()
        scalars = {"reward": env.reward_spec(), "discount": env.discount_spec()}
    except Exception as error:
        raise UsageError(f"Reading the environment's specs failed:\n{describe(error)}") from None
    for name, spec in scalars.items():
        if not isinstance(spec, specs.Array) or math.prod(spec.shape) != 1 or spec.dtype.kind not in "biuf":
            raise UsageError(f"The {name} must be one number, but its spec is {spec}. Combine it into one.")
    return EnvSpec.from_dm_env(observation, action)


def to_float(value: Any, name: str, default: float) -> float:
    """A reward or discount, which may come as None or as an array of one element."""
    if value is None:
        return default
    if isinstance(value, int | float | np.number):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"The {name} must be one number, but it is {value!r}.")
    return float(array.item())


def follow(nest: Any, entry: Entry) -> Any:
    """The entry's value in an observation, or its spec in an observation spec, as it is there."""
    try:
        for key in entry.path:
            nest = getattr(nest, key) if isinstance(nest, tuple) and isinstance(key, str) else nest[key]
    except (KeyError, IndexError, TypeError, AttributeError):
        raise UsageError(f"The observation has no entry {entry.name!r}, which its spec lists.") from None
    return nest


class Sheet:
    """The time steps of N environments, written one row at a time. Rows may be written from threads."""

    def __init__(self, spec: EnvSpec, size: int) -> None:
        self._size = size
        self._layout = [(e, e.name, e.path, e.shape, np.dtype(e.dtype)) for e in spec.entries]
        self._floats = [e.name for e in spec.entries if e.dtype == "float32"]
        self._masked = spec.masked
        self.clear()

    def clear(self) -> None:
        """Starts on new arrays, whose rows are harmless until written."""
        size = self._size
        # Lists, since writing one element of an array costs several times as much.
        self._types, self._rewards, self._discounts = [MID] * size, [0.0] * size, [1.0] * size
        self._arrays = {name: np.zeros((size, *shape), dtype) for _, name, _, shape, dtype in self._layout}
        if self._masked:
            self._arrays[MASK][:] = True

    def write_reset(self, row: int, time_step: Any) -> None:
        if not isinstance(time_step, dm_env.TimeStep):
            raise _no_time_step("reset", time_step)
        self._types[row], self._rewards[row], self._discounts[row] = FIRST, 0.0, 1.0
        self._write_observation(row, time_step.observation)

    def write_step(self, row: int, time_step: Any) -> bool:
        """Returns whether the episode ended."""
        if not isinstance(time_step, dm_env.TimeStep):
            raise _no_time_step("step", time_step)
        step_type, reward, discount, observation = time_step
        last = step_type != MID
        if last:
            if step_type != LAST:
                raise UsageError(f"step() gave {step_type!r} within an episode. End episodes with LAST.")
            self._types[row] = LAST
        self._rewards[row] = reward if type(reward) is float else to_float(reward, "reward", 0.0)
        self._discounts[row] = (
            discount if type(discount) is float else to_float(discount, "discount", 0.0 if last else 1.0)
        )
        self._write_observation(row, observation)
        return bool(last)

    def _write_observation(self, row: int, observation: Any) -> None:
        for entry, name, path, shape, dtype in self._layout:
            value = follow(observation, entry) if path else observation
            # The shape is checked since the assignment would broadcast.
            if type(value) is not np.ndarray or value.dtype != dtype or value.shape != shape:
                value = _converted(value, entry)
            self._arrays[name][row] = value

    def finish(self) -> tuple[Steps, dict[int, str]]:
        """The steps, and what is wrong with each row that must not be learnt from."""
        rewards, discounts = self._rewards, self._discounts
        problems: dict[int, str] = {}
        for name in self._floats:
            if not (finite := np.isfinite(self._arrays[name])).all():
                for row in np.flatnonzero(~finite.reshape(self._size, -1).all(axis=1)).tolist():
                    problems.setdefault(row, _not_finite(name, self._arrays[name][row]))
        if self._masked:
            for row in np.flatnonzero(~self._arrays[MASK].reshape(self._size, -1).any(axis=1)).tolist():
                if self._types[row] != LAST:
                    problems.setdefault(row, _EMPTY_MASK)
        for row in range(self._size):
            if not -_FLOAT32_MAX <= rewards[row] <= _FLOAT32_MAX:
                what = (
                    "NaN" if math.isnan(rewards[row]) else f"{rewards[row]}, which is infinite as a float32"
                )
                problems.setdefault(row, f"The reward is {what}.")
                rewards[row] = 0.0
            if not 0.0 <= discounts[row] <= 1.0:
                problems.setdefault(row, f"The discount is {discounts[row]}, and must lie in 0..1.")
                discounts[row] = 1.0
        types = np.array(self._types, np.int8)
        return Steps(
            types, np.array(rewards, np.float32), np.array(discounts, np.float32), self._arrays
        ), problems


_FLOAT32_MAX = float(np.finfo(np.float32).max)
_EMPTY_MASK = f"Observation entry {MASK!r} allows no action, though the episode has not ended."


def _no_time_step(method: str, got: Any) -> UsageError:
    return UsageError(f"{method}() must return a dm_env.TimeStep, but it returned a {type(got).__name__}.")


def _not_finite(name: str, array: np.ndarray) -> str:
    return f"Observation entry {name!r} holds {'NaN' if np.isnan(array).any() else 'an infinite value'}."


def _converted(value: Any, entry: Entry) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise UsageError(f"Observation entry {entry.name!r} has rows of different lengths.") from None
    if array.dtype.kind not in "biuf":
        raise UsageError(f"Observation entry {entry.name!r} is no array of numbers, but {value!r:.80}.")
    entry.checked(array)
    if array.dtype.kind != "f":
        return array
    if entry.dtype == "float32":
        with np.errstate(over="ignore"):  # what overflows is infinite, and `finish` names it
            return array.astype(np.float32)
    if not np.isfinite(array).all():  # as an integer, it would pass for a value
        raise UsageError(_not_finite(entry.name, array))
    return array

"""What an environment shows and accepts, as plain data that travels with a policy."""

import collections
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from dm_env import specs
from pydantic import BaseModel, ConfigDict

from raybow.common.errors import UsageError

MASK = "action_mask"
MAX_ACTIONS = 4096

Path = tuple[str | int, ...]
Observations = dict[str, np.ndarray]
"""One array per observation entry, by the entry's name. The mask, if there is one, is under `MASK`."""


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Entry(_Data):
    """One array of an observation. Floats are kept as float32 and the mask as bool."""

    path: Path
    shape: tuple[int, ...]
    dtype: str
    bounds: tuple[int, int] | None = None
    """The lowest and highest value over all elements, for integers that have bounds."""

    @property
    def name(self) -> str:
        return MASK if self.path[-1:] == (MASK,) else _name(self.path, "observation")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def pick(self, observation: Any) -> np.ndarray:
        """Takes this entry out of an observation. The result may share memory with it."""
        value = observation
        try:
            for key in self.path:
                value = getattr(value, key) if _is_namedtuple(value) and isinstance(key, str) else value[key]
        except (KeyError, IndexError, TypeError, AttributeError):
            raise UsageError(f"The observation has no entry {self.name!r}, which its spec lists.") from None
        try:
            array = np.asarray(value, self.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(
                f"Observation entry {self.name!r} is no array of {self.dtype}: {error}"
            ) from None
        return array

    def checked(self, array: np.ndarray) -> np.ndarray:
        if array.shape != self.shape:
            raise UsageError(
                f"Observation entry {self.name!r} has shape {array.shape}, but its spec says {self.shape}."
            )
        return array


class ActionPart(_Data):
    """One integer array of an action. `low` and `high` are inclusive, one per element."""

    key: str | int | None
    shape: tuple[int, ...]
    dtype: str
    low: tuple[int, ...]
    high: tuple[int, ...]


class Actions(_Data):
    """Numbers all actions from 0, in row-major order over their elements."""

    container: Literal["array", "dict", "tuple", "namedtuple"]
    parts: tuple[ActionPart, ...]

    @property
    def sizes(self) -> list[int]:
        return [high - low + 1 for p in self.parts for low, high in zip(p.low, p.high, strict=True)]

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def decode(self, index: int) -> Any:
        """The environment's own value for an action's number. A scalar is a NumPy integer."""
        digits = iter(np.unravel_index(index, self.sizes))
        values = {
            p.key: np.array([low + int(next(digits)) for low in p.low], p.dtype).reshape(p.shape)[()]
            for p in self.parts
        }
        if self.container == "array":
            return values[None]
        if self.container == "namedtuple":
            return _record(tuple(map(str, values)))(*values.values())
        return values if self.container == "dict" else tuple(values.values())


class EnvSpec(_Data):
    entries: tuple[Entry, ...]
    actions: Actions

    @classmethod
    def from_dm_env(cls, observation_spec: Any, action_spec: Any) -> Self:
        """Raises `UsageError`, naming the entry, for specs that raybow cannot learn."""
        actions = _actions(action_spec)
        entries = tuple(_entry(path, spec, actions.count) for path, spec in _leaves(observation_spec, ()))
        names = [entry.name for entry in entries]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise UsageError(f"Two observation entries are named {min(repeated)!r}. Rename one of them.")
        if not set(names) - {MASK}:
            raise UsageError("The observation has no entry to learn from. Add at least one numeric array.")
        return cls(entries=entries, actions=actions)

    @property
    def inputs(self) -> tuple[Entry, ...]:
        """The entries that the network sees: all but the mask."""
        return tuple(entry for entry in self.entries if entry.name != MASK)

    @property
    def masked(self) -> bool:
        return len(self.inputs) < len(self.entries)

    @property
    def frame_bytes(self) -> int:
        return sum(entry.size * np.dtype(entry.dtype).itemsize for entry in self.entries)

    def flatten(self, observation: Any) -> Observations:
        """One observation as the environment gives it, by entry. The arrays may share memory with it."""
        return {entry.name: entry.checked(entry.pick(observation)) for entry in self.entries}


def _is_namedtuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


@functools.cache
def _record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Action", fields)


def _name(path: Path, root: str) -> str:
    return ".".join(map(str, path)) or root


def _leaves(nest: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if _is_namedtuple(nest):
        for key, child in nest._asdict().items():
            yield from _leaves(child, (*path, key))
    elif isinstance(nest, Mapping):
        for key in sorted(nest, key=str):
            yield from _leaves(nest[key], (*path, key))
    elif isinstance(nest, list | tuple):
        for index, child in enumerate(nest):
            yield from _leaves(child, (*path, index))
    else:
        yield path, nest


def _require_numeric_array(spec: Any, label: str) -> None:
    if not isinstance(spec, specs.Array):
        raise UsageError(f"The spec of {label} is a {type(spec).__name__}. Use a dm_env.specs.Array.")
    if spec.dtype.kind not in "biuf":
        raise UsageError(f"The {label} holds text or objects. Encode it as numbers, or leave it out.")
    if any(length < 1 for length in spec.shape):
        raise UsageError(f"The {label} has the variable or empty shape {spec.shape}. Pad it to a fixed size.")


def _entry(path: Path, spec: Any, action_count: int) -> Entry:
    _require_numeric_array(spec, f"observation entry {_name(path, 'observation')!r}")
    if path[-1:] == (MASK,):
        if math.prod(spec.shape) != action_count:
            raise UsageError(
                f"Observation entry {MASK!r} has shape {spec.shape}, but there are {action_count} actions. "
                "Give it one element per action."
            )
        return Entry(path=path, shape=spec.shape, dtype="bool")
    if spec.dtype.kind == "f":
        return Entry(path=path, shape=spec.shape, dtype="float32")
    bounded = spec.dtype.kind != "b" and isinstance(spec, specs.BoundedArray)
    bounds = (int(spec.minimum.min()), int(spec.maximum.max())) if bounded else None
    return Entry(path=path, shape=spec.shape, dtype=spec.dtype.name, bounds=bounds)


def _action_part(path: Path, spec: Any) -> ActionPart:
    label = f"action {_name(path, '')!r}" if path else "action"
    if len(path) > 1:
        raise UsageError(f"The {label} is nested too deeply. Use one array, or a flat dict or tuple.")
    _require_numeric_array(spec, label)
    if spec.dtype.kind == "f":
        raise UsageError(
            f"The {label} is continuous ({spec.dtype}, shape {spec.shape}), and raybow learns discrete "
            "actions only. Wrap the environment so that it offers a fixed list of actions."
        )
    if isinstance(spec, specs.BoundedArray):
        bounds = spec.minimum, spec.maximum
    elif spec.dtype.kind == "b":
        bounds = np.array(0), np.array(1)
    else:
        raise UsageError(f"The {label} has no bounds. Use a DiscreteArray or an integer BoundedArray.")
    low, high = (tuple(map(int, np.broadcast_to(bound, spec.shape).flat)) for bound in bounds)
    return ActionPart(
        key=path[0] if path else None, shape=spec.shape, dtype=spec.dtype.name, low=low, high=high
    )


def _actions(action_spec: Any) -> Actions:
    parts = tuple(_action_part(path, spec) for path, spec in _leaves(action_spec, ()))
    if not parts:
        raise UsageError("The environment has no actions. Give it a discrete action spec.")
    if parts[0].key is None:
        actions = Actions(container="array", parts=parts)
    elif _is_namedtuple(action_spec):
        actions = Actions(container="namedtuple", parts=parts)
    else:
        actions = Actions(container="tuple" if isinstance(action_spec, list | tuple) else "dict", parts=parts)
    if actions.count > MAX_ACTIONS:
        raise UsageError(
            f"The action spec allows more than {MAX_ACTIONS:,} different actions, which is the most that "
            "raybow learns. Offer fewer, or split one decision into several steps."
        )
    return actions

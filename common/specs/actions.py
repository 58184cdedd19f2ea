"""The action space: between an environment's own actions and the numbers that a network uses.

A *part* is one scalar of an action: an element of one of its arrays. It has a number for each of its values.
"""

import collections
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import tree
from dm_env import specs
from pydantic import BaseModel, ConfigDict, Field

from raybow.common.errors import UsageError
from raybow.common.specs import nests

# It decides the shape of stored networks, so it cannot change.
LARGEST_TABLE = 4096
MAX_PARTS, MAX_VALUES = 4096, 100_000
DEFAULT_BINS = 21
_FINE_LEVELS, _MOST_UNRELATED_VALUES = 2**30 + 1, 512
# A bound from here on, such as float32's largest number, stands for none.
_UNBOUNDED, _MOST_WHOLE_NUMBERS = 1e30, 2**52
_MOST_SHOWN = 12

Container = Literal["array", "dict", "tuple", "namedtuple"]
_Key = str | int


class Leaf(BaseModel):
    """One array of an action. `low` and `high` are inclusive, one for each element."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    key: _Key | None
    inner: tuple[tuple[Container, _Key], ...] = ()
    """The containers below the outermost on the way to it, each with the key that leads on."""
    shape: tuple[int, ...]
    dtype: str
    low: tuple[int | float, ...]
    high: tuple[int | float, ...]
    choices: tuple[str | int | float, ...] = ()
    """The words or set points of a log's action. Its bounds are then those of an index into them."""

    @property
    def path(self) -> nests.Path:
        return () if self.key is None else (self.key, *(key for _, key in self.inner))

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def bounds(self) -> list[tuple[int | float, int | float]]:
        return list(zip(self.low, self.high, strict=True))

    @property
    def names(self) -> list[str]:
        """The names of its parts."""
        name = nests.dotted(self.path) or "action"
        return [f"{name}{list(index) if index else ''}" for index in np.ndindex(self.shape)]

    def describe(self) -> str:
        if self.choices:
            return f"{nests.dotted(self.path) or 'action'}: one of {', '.join(map(str, self.choices))}"
        ranges = [f"{low:g}..{high:g}" for low, high in self.bounds]
        shown = (
            ranges[:1]
            if len(set(ranges)) == 1
            else ranges[:_MOST_SHOWN] + ["..."] * (len(ranges) > _MOST_SHOWN)
        )
        return f"{nests.dotted(self.path) or 'action'}: {self.dtype} {self.shape} in {', '.join(shown)}"


class Actions(BaseModel):
    """A few combinations of integers form a *table*, in which an action is one number, in row-major order.

    Any other action is a number for each part.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    container: Container
    leaves: tuple[Leaf, ...] = Field(alias="parts")
    bins: int = DEFAULT_BINS
    fine: bool = False
    """A continuous part may take any value, and not only one of its `bins`."""
    widest: int = MAX_VALUES
    """A part of whole numbers that has more values than this is continuous too."""
    pointer: int | None = None
    """The part that points at a row of a set."""

    @classmethod
    def from_dm_env(cls, action_spec: Any) -> Self:
        """Raises `UsageError`, naming the part, for actions that raybow cannot learn."""
        found = tree.flatten_with_path(action_spec)
        if not found:
            raise UsageError("The environment has no actions. Give it an action spec with bounds.")
        for path, spec in found:
            if reason := nests.why_unlearnable(spec, _label(path)):
                raise UsageError(f"The {_label(path)} {reason}. Use numbers of a fixed shape.")
        if (parts := sum(math.prod(spec.shape) for _, spec in found)) > MAX_PARTS:
            raise UsageError(
                f"The action has {parts:,} parts, and raybow learns at most {MAX_PARTS:,}. Offer fewer, or "
                "split one decision into several steps."
            )
        leaves = [_leaf(action_spec, path, spec) for path, spec in found]
        if isinstance(action_spec, Mapping):
            leaves.sort(key=lambda leaf: str(leaf.key))
        container = _container(action_spec) if found[0][0] else "array"
        return cls(container=container, parts=tuple(leaves)).with_bins(DEFAULT_BINS)

    def with_bins(self, bins: int | None, *, masked: bool = False) -> Self:
        """Without `bins`, it is `fine`. A mask speaks of single values, so then no whole numbers join in."""
        fine, widest = bins is None, MAX_VALUES if masked or bins else _MOST_UNRELATED_VALUES
        plain = type(self)(container=self.container, parts=self.leaves, pointer=self.pointer)
        actions = plain.changed(bins=bins or DEFAULT_BINS, fine=fine, widest=widest)
        actions = actions if any(actions.continuous) else plain
        if sum(sizes := actions.sizes) > MAX_VALUES:
            raise UsageError(
                f"The parts of the action have {sum(sizes):,} values, and raybow learns at most "
                f"{MAX_VALUES:,}. {actions.names[sizes.index(max(sizes))]!r} has {max(sizes):,}. Offer "
                "fewer, or declare a wide range as floats."
            )
        return actions

    def changed(self, **fields: Any) -> Self:
        """Unlike `model_copy`, it drops what has been cached."""
        own = {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}
        return type(self)(**own | fields)

    def with_values(self, count: int) -> Self:
        """With so many values in the part that points."""
        leaves = []
        for leaf, parts in self.by_leaf(range(len(self.sizes))):
            ends = zip(leaf.bounds, parts.tolist(), strict=True)
            high = tuple(low + count - 1 if part == self.pointer else high for (low, high), part in ends)
            leaves.append(leaf.model_copy(update={"high": high}))
        return self.changed(parts=tuple(leaves))

    @property
    def setting(self) -> int | None:
        """A value for `with_bins` that gives these actions."""
        return None if self.fine else self.bins

    @property
    def names(self) -> list[str]:
        """One for each part, as are `continuous`, `sizes`, `levels` and `values`."""
        return [name for leaf in self.leaves for name in leaf.names]

    @functools.cached_property
    def continuous(self) -> list[bool]:
        return [count > self.widest for count in self._counts]

    @functools.cached_property
    def sizes(self) -> list[int]:
        """How many of its values the network gives a return for."""
        return [self.bins if count > self.widest else int(count) for count in self._counts]

    @functools.cached_property
    def levels(self) -> list[int]:
        """How many values it can take. They are evenly spaced, and include both bounds."""
        return [int(min(count, _FINE_LEVELS)) for count in self._counts] if self.fine else self.sizes

    @property
    def values(self) -> list[np.ndarray]:
        """Those that `sizes` counts."""
        parts = [(low, high, leaf.dtype) for leaf in self.leaves for low, high in leaf.bounds]
        return [_values(np.arange(size), size, *part) for size, part in zip(self.sizes, parts, strict=True)]

    @property
    def _counts(self) -> list[float]:
        return [math.inf if leaf.is_float else b - a + 1 for leaf in self.leaves for a, b in leaf.bounds]

    def by_leaf(self, of_parts: Sequence[Any] | np.ndarray) -> list[tuple[Leaf, np.ndarray]]:
        """Cuts what has an element for each part into those of each leaf."""
        ends = np.cumsum([len(leaf.low) for leaf in self.leaves])
        return list(zip(self.leaves, np.split(np.asarray(of_parts), ends[:-1]), strict=True))

    @functools.cached_property
    def is_table(self) -> bool:
        if self.pointer is not None:  # Its numbers must mean the same at any size.
            return len(self.sizes) == 1
        return not any(self.continuous) and math.prod(self.sizes) <= LARGEST_TABLE

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one action's indices."""
        return () if self.is_table else (len(self.sizes),)

    @property
    def count(self) -> int:
        """How many action values a network has: one for each row of the table, or each value of each part."""
        return math.prod(self.sizes) if self.is_table else sum(self.sizes)

    def describe(self) -> str:
        return ", ".join(leaf.describe() for leaf in self.leaves)

    def decode(self, numbers: Any) -> Any:
        """The environment's own value for an action's numbers, or a batch of them. Scalars are NumPy's."""
        return self._decoder(np.asarray(numbers))

    def encode(self, action: Any) -> np.ndarray | None:
        """The numbers of one action, or of the nearest, or `None` if it is no action of this space."""
        values = []
        for leaf in self.leaves:
            try:
                value = nests.pick(action, leaf.path)
                value = index_among(leaf.choices, value) if leaf.choices else value
                values.append(np.asarray(value, float).reshape(len(leaf.low)))
            except (LookupError, AttributeError, TypeError, ValueError):
                return None
        numbers, possible = self.nearest(np.concatenate(values))
        return np.array(self.joined(numbers)) if possible else None

    def nearest(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the values `[..., parts]` of actions: their parts' numbers, and whether they are possible."""
        low, high, slack, per_unit = self._decoder.ranges
        within = np.fmin(np.fmax(values, low), high)
        possible = np.abs(values - np.where(slack, within, np.rint(within))) <= slack
        return np.rint((within - low) * per_unit).astype(int), possible.all(axis=-1)

    def joined(self, parts: np.ndarray) -> np.ndarray:
        """From the numbers `[..., parts]` to `[..., *shape]`."""
        return (parts @ self._decoder.strides if self.is_table else parts).astype(np.int32)

    def in_parts(self, numbers: np.ndarray) -> np.ndarray:
        """The reverse of `joined`."""
        return digits(numbers, self.sizes) if self.is_table else numbers

    @functools.cached_property
    def _decoder(self) -> "_Decoder":
        return _Decoder(self)


class _Decoder:
    def __init__(self, actions: Actions) -> None:
        self._table = actions.sizes if actions.is_table else None
        self._leaves = [
            (
                parts,
                (np.take(actions.levels, parts), np.array(leaf.low), np.array(leaf.high), leaf.dtype),
                leaf.shape,
            )
            for leaf, parts in actions.by_leaf(range(len(actions.sizes)))
        ]
        low, high, is_float = np.array(
            [(*ends, x.is_float) for x in actions.leaves for ends in x.bounds], float
        ).T
        per_unit = np.subtract(actions.levels, 1) / np.where(high > low, high - low, 1)
        self.ranges = low, high, 1e-6 * np.maximum(high - low, 1e-30) * is_float, per_unit
        self.strides = strides(self._table or [])
        self._choices = [np.array(leaf.choices) if leaf.choices else None for leaf in actions.leaves]
        self._routes = [((actions.container, leaf.key), *leaf.inner) for leaf in actions.leaves]

    def __call__(self, numbers: np.ndarray) -> Any:
        if self._table:
            numbers = digits(numbers, self._table)
        arrays = [
            _values(numbers[..., parts], *scale).reshape(numbers.shape[:-1] + shape)[()]
            for parts, scale, shape in self._leaves
        ]
        arrays = [x if own is None else own[x] for x, own in zip(arrays, self._choices, strict=True)]
        return _nest(list(zip(self._routes, arrays, strict=True)))


def _values(numbers: np.ndarray, levels: Any, low: Any, high: Any, dtype: str) -> np.ndarray:
    """What the numbers stand for, among `levels` values from `low` to `high`."""
    if dtype.startswith("float"):
        share = numbers / (levels - 1)
        return np.minimum(np.maximum(low * (1 - share) + high * share, low), high).astype(dtype)
    steps = np.rint(numbers * ((high - low) / np.maximum(levels - 1, 1)))
    return (low + steps.astype(np.int64)).astype(dtype)


def index_among(choices: Sequence[str | float], value: Any) -> int:
    """Or -1. Letter case does not count, nor do the digits of a number that float32 lacks."""
    for index, choice in enumerate(choices):
        if isinstance(choice, str):
            if choice.casefold() == str(value).strip().casefold():
                return index
        elif not isinstance(value, str) and np.float32(choice) == np.float32(value):
            return index
    return -1


def strides(sizes: Sequence[int]) -> np.ndarray:
    """What one more in each part adds to a combination's number."""
    return np.cumprod([1, *sizes[:0:-1]])[::-1][: len(sizes)]


def digits(combinations: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """`[..., parts]`: the number of each part's value."""
    return combinations[..., None] // strides(sizes) % np.array(sizes, int)


def _nest(leaves: list[tuple[Any, Any]]) -> Any:
    """Builds a nested action from each leaf's route and value."""
    route, value = leaves[0]
    if not route or (container := route[0][0]) == "array":
        return value
    children = {
        key: _nest([(route[1:], value) for route, value in group])
        for key, group in itertools.groupby(leaves, lambda leaf: leaf[0][0][1])
    }
    if container == "namedtuple":
        return _record(tuple(children))(*children.values())
    return children if container == "dict" else tuple(children.values())


@functools.cache
def _record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Action", fields)


def _container(nest: Any) -> Container:
    return "dict" if isinstance(nest, Mapping) else "namedtuple" if hasattr(nest, "_fields") else "tuple"


def _label(path: nests.Path) -> str:
    return f"action {nests.dotted(path)!r}" if path else "action"


def _leaf(nest: Any, path: nests.Path, spec: specs.Array) -> Leaf:
    if isinstance(spec, specs.BoundedArray):
        bounds = spec.minimum, spec.maximum
    elif spec.dtype.kind == "b":
        bounds = np.array(0), np.array(1)
    else:
        raise UsageError(f"The {_label(path)} has no bounds. Use a DiscreteArray or a BoundedArray.")
    number = float if spec.dtype.kind == "f" else int
    low, high = (tuple(map(number, np.broadcast_to(bound, spec.shape).flat)) for bound in bounds)
    inner = tuple((_container(nests.pick(nest, path[:depth])), path[depth]) for depth in range(1, len(path)))
    key = path[0] if path else None
    leaf = Leaf(key=key, inner=inner, shape=spec.shape, dtype=spec.dtype.name, low=low, high=high)
    for index, (a, b) in enumerate(zip(low, high, strict=True)):
        if not -_UNBOUNDED < a <= b < _UNBOUNDED or (not leaf.is_float and b - a > _MOST_WHOLE_NUMBERS):
            raise UsageError(
                f"The action's part {leaf.names[index]!r} is unbounded: it goes from {a:.3g} to {b:.3g}. "
                "Give it the lowest and the highest value that make sense."
            )
    return leaf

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
# A bound from here on, such as float32's largest number, stands for none.
_UNBOUNDED = 1e30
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

    @property
    def path(self) -> nests.Path:
        return () if self.key is None else (self.key, *(key for _, key in self.inner))

    @property
    def continuous(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def names(self) -> list[str]:
        """The names of its parts."""
        name = nests.dotted(self.path) or "action"
        return [f"{name}{list(index) if index else ''}" for index in np.ndindex(self.shape)]

    def describe(self) -> str:
        ranges = [f"{low:g}..{high:g}" for low, high in zip(self.low, self.high, strict=True)]
        shown = (
            ranges[:1]
            if len(set(ranges)) == 1
            else ranges[:_MOST_SHOWN] + ["..."] * (len(ranges) > _MOST_SHOWN)
        )
        return f"{nests.dotted(self.path) or 'action'}: {self.dtype} {self.shape} in {', '.join(shown)}"

    def sizes(self, bins: int) -> list[int]:
        bounds = zip(self.low, self.high, strict=True)
        return [bins if self.continuous else int(high - low) + 1 for low, high in bounds]

    def values(self, bins: int) -> list[np.ndarray]:
        """The values of each part. Bins are evenly spaced, and include both bounds."""
        bounds, share = zip(self.low, self.high, strict=True), np.arange(bins) / (bins - 1)
        if self.continuous:
            return [(a * (1 - share) + b * share).clip(a, b).astype(self.dtype) for a, b in bounds]
        return [np.array(range(int(a), int(b) + 1), self.dtype) for a, b in bounds]


class Actions(BaseModel):
    """A few combinations of integers form a *table*, in which an action is one number, in row-major order.

    Any other action is a number for each part.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    container: Container
    leaves: tuple[Leaf, ...] = Field(alias="parts")
    bins: int = DEFAULT_BINS
    """The number of values of each continuous part."""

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

    def with_bins(self, bins: int) -> Self:
        bins = bins if any(leaf.continuous for leaf in self.leaves) else DEFAULT_BINS
        actions = type(self)(container=self.container, parts=self.leaves, bins=bins)
        if sum(sizes := actions.sizes) > MAX_VALUES:
            raise UsageError(
                f"The parts of the action have {sum(sizes):,} values, and raybow learns at most "
                f"{MAX_VALUES:,}. {actions.names[sizes.index(max(sizes))]!r} has {max(sizes):,}. Offer "
                "fewer, or declare a wide range as floats, which get agent.action_bins values."
            )
        return actions

    @property
    def names(self) -> list[str]:
        """One for each part, as are `sizes`, `continuous` and `values`."""
        return [name for leaf in self.leaves for name in leaf.names]

    @functools.cached_property
    def sizes(self) -> list[int]:
        return [size for leaf in self.leaves for size in leaf.sizes(self.bins)]

    @property
    def continuous(self) -> list[bool]:
        return [leaf.continuous for leaf in self.leaves for _ in leaf.low]

    @property
    def values(self) -> list[np.ndarray]:
        return [values for leaf in self.leaves for values in leaf.values(self.bins)]

    @functools.cached_property
    def is_table(self) -> bool:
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
        """The numbers of one action, with the nearest bins, or `None` if it is no action of this space."""
        numbers = []
        for leaf in self.leaves:
            try:
                values = np.asarray(nests.pick(action, leaf.path), float).reshape(len(leaf.low))
            except (LookupError, AttributeError, TypeError, ValueError):
                return None
            low, width = np.array(leaf.low), np.subtract(leaf.high, leaf.low)
            places = (values - low) * ((self.bins - 1) / np.where(width, width, 1) if leaf.continuous else 1)
            nearest = places.round().clip(0, np.subtract(leaf.sizes(self.bins), 1))
            within = (values >= low - 1e-6 * width) & (values <= low + (1 + 1e-6) * width)
            if not (within if leaf.continuous else places == nearest).all():
                return None
            numbers += nearest.astype(int).tolist()
        return np.array(numbers @ strides(self.sizes) if self.is_table else numbers)

    @functools.cached_property
    def _decoder(self) -> "_Decoder":
        return _Decoder(self)


class _Decoder:
    def __init__(self, actions: Actions) -> None:
        self._table = actions.sizes if actions.is_table else None
        self._leaves, start = [], 0
        for leaf in actions.leaves:
            values = leaf.values(actions.bins)
            offsets = np.cumsum([0, *map(len, values[:-1])])
            self._leaves.append(
                (slice(start, start + len(values)), offsets, np.concatenate(values), leaf.shape)
            )
            start += len(values)
        self._routes = [((actions.container, leaf.key), *leaf.inner) for leaf in actions.leaves]

    def __call__(self, numbers: np.ndarray) -> Any:
        if self._table:
            numbers = digits(numbers, self._table)
        arrays = [
            values[numbers[..., columns] + offsets].reshape(numbers.shape[:-1] + shape)[()]
            for columns, offsets, values, shape in self._leaves
        ]
        return _nest(list(zip(self._routes, arrays, strict=True)))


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
        if not -_UNBOUNDED < a <= b < _UNBOUNDED:
            raise UsageError(
                f"The action's part {leaf.names[index]!r} is unbounded: it goes from {a:.3g} to {b:.3g}. "
                "Give it the lowest and the highest value that make sense, which raybow divides into bins."
            )
    return leaf

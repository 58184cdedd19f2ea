"""Paths into nests of dicts, lists and tuples, as dm-tree walks them, and the specs at their leaves."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tree
from dm_env import specs

from raybow.common.errors import UsageError

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class OpaqueSpace:
    """Stands in a spec for a space that is no array, such as a text."""

    kind: str


class VariableArray(specs.BoundedArray):
    """Bounds on a shape with a -1 in it, which `BoundedArray` refuses.

    An array of one of Gymnasium's sets lies `depth` keys below that set. If the set is `listed`, it comes
    row by row, and those keys lead into each row.
    """

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        minimum: Any,
        maximum: Any,
        name: str | None = None,
        depth: int | None = None,
        listed: bool = False,
    ) -> None:
        self._variable_shape, self.depth, self.listed = tuple(shape), depth, listed
        super().__init__(tuple(map(abs, self._variable_shape)), dtype, minimum, maximum, name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._variable_shape

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            self.shape,
            self.dtype,
            self.minimum,
            self.maximum,
            self.name,
            self.depth,
            self.listed,
        )


def is_set(spec: Any) -> bool:
    """Whether a nest of specs is that of one of Gymnasium's sets."""
    return any(getattr(leaf, "depth", None) == len(path) for path, leaf in tree.flatten_with_path(spec))


def pick_rows(nest: Any, path: Path, depth: int | None, listed: bool) -> Any:
    """`pick`, for a `VariableArray`. Rows that are dicts may always come one by one or stacked."""
    if not depth:
        return pick(nest, path)
    rows, inner = pick(nest, path[:-depth]), path[-depth:]
    one_by_one = type(rows) in (list, tuple) and (listed or isinstance(inner[0], str))
    return [pick(row, inner) for row in rows] if one_by_one else pick(rows, inner)


def pick(nest: Any, path: Path) -> Any:
    """dm-tree's paths name the fields of a named tuple, but it cannot follow one."""
    for key in path:
        nest = getattr(nest, key) if isinstance(nest, tuple) and isinstance(key, str) else nest[key]
    return nest


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """As a log's columns have them, such as `shelf[0]`."""
    return [name + "".join(f"[{at}]" for at in index) for index in itertools.product(*map(range, shape))]


def paths(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything inside its dicts and tuples, with those dicts and tuples themselves."""
    if isinstance(nest, Mapping | tuple):
        keys = nest if isinstance(nest, Mapping) else getattr(nest, "_fields", range(len(nest)))
        for key in keys:
            yield (*path, key), (child := pick(nest, (key,)))
            yield from paths(child, (*path, key))


def walk(nest: Any) -> Iterator[tuple[str, Any]]:
    """Like `paths`, with dotted names."""
    return ((dotted(path), child) for path, child in paths(nest))


def lookup(nest: Any, name: str) -> Any:
    """What a dotted name stands for in a dict, or `None`."""
    if name.isidentifier():
        return nest.get(name) if isinstance(nest, Mapping) else None
    return dict(walk(nest)).get(name)


def why_unlearnable(spec: Any, label: str, *, rows: bool = False) -> str | None:
    """The rest of a sentence about a spec that is no numeric array of a fixed shape, but for `rows`."""
    if isinstance(spec, OpaqueSpace):
        return f"is a {spec.kind} space"
    if not isinstance(spec, specs.Array):
        raise UsageError(f"The spec of {label} is a {type(spec).__name__}. Use a dm_env.specs.Array.")
    if spec.dtype.kind not in "biuf":
        return "holds text or objects"
    if any(length < 1 for length in spec.shape[int(rows and spec.shape[:1] == (-1,)) :]):
        return f"has the variable or empty shape {spec.shape}"
    return None

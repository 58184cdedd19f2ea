"""Paths into nests of dicts, lists and tuples, as dm-tree walks them, and the specs at their leaves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dm_env import specs

from raybow.common.errors import UsageError

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class OpaqueSpace:
    """Stands in a spec for a space that is no array, such as a graph."""

    kind: str


def pick(nest: Any, path: Path) -> Any:
    """dm-tree's paths name the fields of a named tuple, but it cannot follow one."""
    for key in path:
        nest = getattr(nest, key) if isinstance(nest, tuple) and isinstance(key, str) else nest[key]
    return nest


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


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


def why_unlearnable(spec: Any, label: str) -> str | None:
    """The rest of a sentence about a spec that is no numeric array of a fixed shape."""
    if isinstance(spec, OpaqueSpace):
        return f"is a {spec.kind} space"
    if not isinstance(spec, specs.Array):
        raise UsageError(f"The spec of {label} is a {type(spec).__name__}. Use a dm_env.specs.Array.")
    if spec.dtype.kind not in "biuf":
        return "holds text or objects"
    if any(length < 1 for length in spec.shape):
        return f"has the variable or empty shape {spec.shape}"
    return None

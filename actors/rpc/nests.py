"""Maps nested observations and actions to the protocol's flat, dotted names, and back."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from dm_env_rpc.v1 import dm_env_flatten_utils

REWARD = "reward"
DISCOUNT = "discount"

Path = tuple[Any, ...]


def leaves(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf of dicts, lists, tuples and named tuples with its path, in the order that `fill` takes."""
    if _is_namedtuple(nest):
        nest = nest._asdict()
    if isinstance(nest, Mapping | list | tuple):
        for key, child in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
            yield from leaves(child, (*path, key))
    else:
        yield path, nest


def pick(nest: Any, path: Path) -> Any:
    for key in path:
        nest = getattr(nest, key) if _is_namedtuple(nest) and isinstance(key, str) else nest[key]
    return nest


def fill(nest: Any, value_for: Callable[[Any], Any]) -> Any:
    """A nest of the same structure with `value_for(leaf)` in place of each leaf."""
    if isinstance(nest, Mapping):
        return {key: fill(child, value_for) for key, child in nest.items()}
    if isinstance(nest, list | tuple):
        children = [fill(child, value_for) for child in nest]
        return type(nest)(*children) if _is_namedtuple(nest) else type(nest)(children)
    return value_for(nest)


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def arrange(names: Collection[str], *, split: bool) -> Any:
    """The nest that flat names stand for, with the names as its leaves. A lone name is unwrapped."""
    if len(names) == 1:
        return next(iter(names))
    nest = {name: name for name in names}
    # With both `a` and `a.b`, `a` would have to be an array and a dict at once.
    if split and not any(other.startswith(name + ".") for name in names for other in names):
        nest = dm_env_flatten_utils.unflatten_dict(nest, ".")
    return _restore_tuples(nest)


def _restore_tuples(nest: Any) -> Any:
    if not isinstance(nest, dict) or not nest:
        return nest
    indices = [str(index) for index in range(len(nest))]
    if set(nest) == set(indices):
        return tuple(_restore_tuples(nest[index]) for index in indices)
    return {key: _restore_tuples(child) for key, child in nest.items()}


def _is_namedtuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")

"""Looks through an environment's wrappers, of whichever library, for what they do not pass on."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_INNER = ("env", "_env", "environment", "_environment")
_STATISTIC = re.compile(r"(^|_)(rms|mean|mu|std|var|variance|m2|scaler|normali[sz]er)($|_)", re.IGNORECASE)


def layers(env: Any) -> Iterator[Any]:
    """The environment, and each one that it wraps, from the outside in."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        held = (getattr(env, "__dict__", {}).get(name) for name in _INNER)
        env = next((inner for inner in held if hasattr(inner, "step") and hasattr(inner, "reset")), None)


def all_layers(env: Any) -> list[Any]:
    """The same, and if the innermost is a vector within this process, the layers of its first member."""
    members = getattr((outer := [*layers(env)])[-1], "envs", None)
    return outer + all_layers(members[0]) if isinstance(members, list) and members else outer


def is_a(thing: Any, *class_names: str) -> bool:
    """`isinstance` by name, for classes that both Gymnasium and the old Gym have."""
    return any(base.__name__ in class_names for base in type(thing).__mro__)


def owns_its_loop(env: Any) -> bool:
    """Whether it comes from `from_loop`."""
    return any(
        is_a(x, "OwnLoop") or is_a(getattr(x, "__dict__", {}).get("env"), "AskingGame")
        for x in all_layers(env)
    )


def find_masks(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks`. An environment that holds one with other actions is no wrapper of it."""
    outer = env
    for layer in layers(env):
        same_actions = getattr(outer, "action_space", None) == getattr(layer, "action_space", None)
        if not (same_actions or is_a(outer, "Wrapper", "VectorWrapper")):
            break
        # Not `hasattr`, which would run a property before the first reset.
        if hasattr(type(layer), "action_masks") or "action_masks" in getattr(layer, "__dict__", ()):
            return lambda: masks() if callable(masks := layer.action_masks) else masks
        outer = layer
    return None


def statistics(env: Any) -> dict[str, bytes]:
    """The state of each wrapper that has attributes named like statistics, by the wrapper's class."""
    found = {}
    for wrapper in all_layers(env)[:-1]:
        values = [v for name, v in getattr(wrapper, "__dict__", {}).items() if _STATISTIC.search(name)]
        values += [part for value in values for part in getattr(value, "__dict__", {}).values()]
        numbers = [np.asarray(v).tobytes() for v in values if isinstance(v, np.ndarray | np.number | float)]
        if values:
            found[type(wrapper).__name__] = b"".join(numbers)
    return found

"""Says what each of a log's columns is, by its name."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.specs.action_masks import MASK, NO_ENTRY
from raybow.common.utils.user_code import did_you_mean

_PART = r"(?:[_. ]|(?=\[))(.+)"  # what follows a role in `action_valve`, `action.valve` or `action[0]`
_UNCLEAR_ENDS = (
    "done",
    "dones",
    "terminal",
    "terminals",
    "is_terminal",
    "terminations",
    "timeout",
    "timeouts",
    "truncations",
)
_PROPENSITY = r"action_(log_?)?prob(ability)?|propensity"
_MOST_SHOWN = 20


class Roles(NamedTuple):
    """Names of columns."""

    episode: str
    action: list[str]
    reward: str
    terminated: str | None
    truncated: str | None
    mask: list[str]
    observation: list[str]


def folded(name: str) -> str:
    return name.strip().casefold()


def in_natural_order(name: str) -> list[Any]:
    """A key for sorting, by which `day 2` comes before `day 10`, and `a[-2]` before `a[-1]`."""
    return [int(x) if at % 2 else x for at, x in enumerate(re.split(r"((?:(?<=[_\[])-)?\d+)", name))]


def part_name(column: str, role: str = "action") -> str:
    """What follows the role in a column's name, such as the key of an action's part."""
    found = re.fullmatch(f"(?:{role}){_PART}", column, re.IGNORECASE)
    return found[1] if found else column


def header_names(config: Config) -> set[str]:
    """A row with one of these is the header."""
    return {folded(config.data.columns.get(role, (role,))[0]) for role in ("episode", "action", "reward")}


def roles_of(names: Sequence[str], config: Config, source: str) -> Roles:
    left = {folded(name): name for name in names}
    if len(left) < len(names):
        twice = next(name for at, name in enumerate(names) if folded(name) in map(folded, names[:at]))
        raise UsageError(f"{source} has two columns called {twice!r}. Rename one of them.")
    has = f"It has {', '.join(map(repr, names[:_MOST_SHOWN]))}{', ...' * (len(names) > _MOST_SHOWN)}."

    def take(name: str, key: str) -> str:
        if folded(name) not in left:
            hint = did_you_mean(name, list(left.values())) or f" {has}"
            raise UsageError(f"{key} names {name!r}, but {source} has no such column left.{hint}")
        return left.pop(folded(name))

    taken: dict[str, list[str]] = {
        role: [take(name, f"data.columns.{role}") for name in given]
        for role, given in config.data.columns.items()
    }
    if config.env.mask not in ("auto", NO_ENTRY) and folded(config.env.mask) in left:
        taken.setdefault(MASK, [take(config.env.mask, "env.mask")])
    for name in config.env.ignore:
        for key in [key for key in left if re.fullmatch(rf"{re.escape(folded(name))}([.\[].*)?", key)]:
            del left[key]
        if config.offline and not any(folded(each).startswith(folded(name)) for each in names):
            take(name, "env.ignore")

    for key in [key for key in left if re.fullmatch(_PROPENSITY, key)]:  # It follows from the decision.
        del left[key]

    def columns(role: str, *, parts: bool = False) -> list[str]:
        if role not in taken:
            many = [key for key in left if parts and re.fullmatch(role + _PART, key)]
            indexed = [key for key in many if re.fullmatch(rf"{role}[_.\[]-?\d+]?", key)]
            if indexed == many or any("[" in key for key in indexed):
                many = sorted(indexed, key=in_natural_order)
            taken[role] = [left.pop(key) for key in ([role] if role in left else many)]
        return taken[role]

    mask = columns(MASK, parts=True)
    if not mask and config.env.mask == "auto" and sum(bool(re.match(r"mask[_.\[]", key)) for key in left) > 1:
        mask = columns("mask", parts=True)
    for role in ("episode", "action", "reward"):
        if not columns(role, parts=role == "action"):
            raise UsageError(
                f"{source} has no column {role!r}. {has} If it has another name, set data.columns.{role} "
                "to that."
            )
    terminated, truncated = (next(iter(columns(role)), None) for role in ("terminated", "truncated"))
    if unclear := next((left[key] for key in _UNCLEAR_ENDS if key in left), None):
        raise UsageError(
            f"The column {unclear!r} of {source} seems to mark the ends of episodes. For true ends, set "
            f"data.columns.terminated={unclear}; for time limits, data.columns.truncated={unclear}. "
            "Or name it in env.ignore."
        )
    if not left:
        raise UsageError(f"{source} has no column for the observation: what the controller saw. {has}")
    return Roles(
        taken["episode"][0],
        taken["action"],
        taken["reward"][0],
        terminated,
        truncated,
        mask,
        list(left.values()),
    )

"""The spec that a log's own values give, and how its columns meet a spec from elsewhere."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK, BadMask, MaskFormat
from raybow.common.specs.actions import Actions, Leaf
from raybow.common.specs.env_spec import Entry, EnvSpec, holds
from raybow.common.specs.nests import element_names
from raybow.offline.roles import part_name
from raybow.offline.table import Field, Table, columns_of, names_of

_MOST_CHOICES = 32


class _Part(NamedTuple):
    """What one part of the action has been."""

    low: float
    high: float
    whole: bool
    values: np.ndarray  # all of them, or more than `_MOST_CHOICES`


def spec_of(table: Table) -> EnvSpec:
    if not table.observation:
        raise UsageError(f"{table.source} has no numbers or words for the observation.")
    narrow, parts = np.ones(table.width, bool), list[_Part]()
    for block in table.blocks():
        large = np.flatnonzero(narrow & (np.abs(block).max(axis=0) >= 2**16))
        narrow[large] = [holds("float32", block[:, column]) for column in large]
        parts = [
            _seen(block[:, column], parts[at : at + 1]) for at, column in enumerate(columns_of(table.action))
        ]
    entries = tuple(_entry(field, bool(narrow[list(field.columns)].all())) for field in table.observation)
    named = _named_by_the_mask(table, parts)
    spec = EnvSpec(entries=entries, actions=_actions(table, parts, list(named)), from_log=True)
    if not table.mask:
        return spec
    try:
        form = MaskFormat(spec.actions).form_of(len(columns_of(table.mask)), if_both="per part")
    except BadMask as error:
        raise UsageError(
            f"{table.source}: {error} Of several parts, each must have played its highest value."
        ) from None
    columns = tuple(named.values() or (field.name for field in table.mask))
    return spec.with_mask_apart(form).model_copy(update={"mask_columns": columns})


def _named_by_the_mask(table: Table, parts: list[_Part]) -> dict[Any, str]:
    """For each value of a lone part, played or not, the mask's column that is named after it."""
    words = [word for field in table.action for word in field.words]
    names = {part_name(x.name, f"{MASK}|mask|legal").strip("[]"): x.name for x in table.mask}
    if table.mask and words:
        spelt = {_plain(word): word for word in words}
        if len(parts) > 1 or not spelt.keys() <= {*map(_plain, names)}:
            raise UsageError(
                f"The actions in {table.source} are words. A mask then needs an action of one part, and a "
                "column "
                f"for each word, named as in {MASK}_{words[0]}. It has {', '.join(names.values())}."
            )
        return {spelt.get(_plain(key), key): names[key] for key in sorted(names, key=_plain)}
    if len(parts) > 1 or len(names) < 2 or not all(re.fullmatch(r"-?\d+", key) for key in names):
        return {}
    numbered = {int(key): names[key] for key in sorted(names, key=int)}
    return numbered if {parts[0].low, parts[0].high} <= numbered.keys() else {}


def _seen(values: np.ndarray, before: list[_Part]) -> _Part:
    distinct = np.unique(np.concatenate([values, *([x.low, x.high, *x.values] for x in before)]))
    whole = bool((distinct % 1 == 0).all()) and all(x.whole for x in before)
    return _Part(distinct[0], distinct[-1], whole, distinct[: _MOST_CHOICES + 1])


def _entry(field: Field, narrow: bool) -> Entry:
    alias = None if field.name == nests.dotted(field.path) or not field.path else field.name
    if field.words:
        bounds = 0, len(field.words) - 1
        return Entry(path=field.path, shape=(), dtype="int32", bounds=bounds, words=field.words, exact=True)
    return Entry(path=field.path, shape=field.shape, dtype="float32" if narrow else "float64", alias=alias)


def _actions(table: Table, parts: list[_Part], values: list[Any]) -> Actions:
    """A mask says how many values there are, also if the last were never played."""
    fields, lone = table.action, len(parts) == 1
    if values and (fields[0].words or values[-1] - values[0] >= len(values)):
        return Actions(container="array", parts=(_among(None, values),))
    keys = [part_name(field.name) for field in fields]
    numbered = all(re.fullmatch(rf"\[?{at}]?", key) for at, key in enumerate(keys)) and len(fields) == len(
        parts
    )
    if lone and table.mask and parts[0].whole and not fields[0].words:
        count = len(columns_of(table.mask))
        low = values[0] if values else 0 if parts[0].low >= 0 and parts[0].high < count else parts[0].low
        parts = [parts[0]._replace(low=low, high=max(parts[0].high, low + count - 1))]
    elif table.mask:
        parts = [x._replace(low=min(0, x.low)) if x.whole else x for x in parts]
    if numbered and len(fields) > 1 and any(x.whole and _are_set_points(x, table) for x in parts):
        leaves = (_leaf(at, field, parts[at : at + 1], table) for at, field in enumerate(fields))
        return Actions(container="tuple", parts=tuple(leaves))
    if len(fields) == 1 or (
        numbered and len({x.whole for x in parts}) == 1 and not any(x.words for x in fields)
    ):
        field = fields[0] if len(fields) == 1 else fields[0]._replace(shape=(len(parts),))
        return Actions(container="array", parts=(_leaf(None, field, parts, table),))
    starts = np.cumsum([0, *(len(field.columns) for field in fields)])
    leaves = (
        _leaf(key, x, parts[at : at + len(x.columns)], table)
        for key, x, at in zip(keys, fields, starts, strict=False)
    )
    return Actions(container="dict", parts=tuple(leaves))


def _are_set_points(part: _Part, table: Table) -> bool:
    """A few values such as 0, 50 and 100 say nothing of those between them."""
    sparse = not part.whole or (part.high - part.low >= 2 * len(part.values) and not table.mask)
    return sparse and len(part.values) <= _MOST_CHOICES


def _among(key: str | int | None, choices: Sequence[str | float]) -> Leaf:
    return Leaf(key=key, shape=(), dtype="int64", low=(0,), high=(len(choices) - 1,), choices=tuple(choices))


def _leaf(key: str | int | None, field: Field, parts: list[_Part], table: Table) -> Leaf:
    whole = all(part.whole for part in parts)
    if field.words or (not field.shape and _are_set_points(parts[0], table)):
        return _among(key, field.words or parts[0].values.astype(int if whole else float).tolist())
    low, high = (
        tuple(map(int if whole else float, ends)) for ends in zip(*(x[:2] for x in parts), strict=True)
    )
    return Leaf(key=key, shape=field.shape, dtype="int64" if whole else "float64", low=low, high=high)


def _plain(name: str) -> str:
    """`Shelf[0]`, `shelf.0` and `shelf_0` are the same."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold())) or name


def observed_names(spec: EnvSpec) -> list[str]:
    return [name for entry in spec.inputs for name in element_names(entry.name, entry.shape)]


def matched(wanted: list[str], given: list[str], what: str, whose: str, *, by_order: bool) -> list[int]:
    """The place of each wanted name among the given ones. The numbers of a plain array may go `by_order`."""
    for spelt in (str, _plain):
        places = {spelt(name): at for at, name in enumerate(given)}
        if len(places) == len(given) and all(spelt(name) in places for name in wanted):
            return [places[spelt(name)] for name in wanted]
    if by_order and len(wanted) == len(given):
        return list(range(len(given)))
    missing = [name for name in wanted if _plain(name) not in places]
    raise UsageError(
        f"{whose} lacks {', '.join(map(repr, missing[:8]))} of the {what}. That has {len(wanted):,} "
        "number(s), "
        f"and {whose} has {len(given):,}: {', '.join(given[:12])}{', ...' * (len(given) > 12)}. "
        "Rename the columns, or leave some out with env.ignore."
    )


def part_names(actions: Actions) -> list[str]:
    """As `raybow record` writes them."""
    return [
        name
        for leaf in actions.leaves
        for name in element_names(nests.dotted(("action", *leaf.path)), leaf.shape)
    ]


def columns_for(spec: EnvSpec, table: Table) -> tuple[list[int], list[int], list[int]]:
    """The matrix's columns for the spec's inputs, for the parts of its action, and for its mask."""
    seen, played = (
        observed_names(spec),
        [f"action.{part_name(x)}".removesuffix(".action") for x in names_of(table.action)],
    )
    inputs = matched(
        seen,
        names_of(table.observation),
        "observation",
        table.source,
        by_order=len(spec.inputs) == 1 and not spec.from_log,
    )
    unnamed = spec.actions.container != "dict"
    parts = matched(part_names(spec.actions), played, "action", table.source, by_order=unnamed)
    by_name = {field.name: field for field in table.mask}
    mask = (
        [by_name[name] for name in spec.mask_columns]
        if by_name.keys() == {*spec.mask_columns}
        else table.mask
    )
    return (
        np.take(columns_of(table.observation), inputs).tolist(),
        np.take(columns_of(table.action), parts).tolist(),
        columns_of(mask),
    )


def bound_to(stored: EnvSpec, declared: EnvSpec, whose: str) -> EnvSpec:
    """The spec of a policy that was learnt from a log, reading a simulator's observations as its columns."""
    if declared.game or declared.sets or any(entry.words for entry in stored.inputs):
        raise UsageError(
            f"The columns of {whose} cannot be found in a game or a set, nor if they hold words."
        )
    paths = [(*entry.path, *index) for entry in declared.inputs for index in np.ndindex(entry.shape)]
    places = matched(
        observed_names(stored),
        observed_names(declared),
        f"observation of {whose}",
        "The environment",
        by_order=len(declared.inputs) == 1,
    )
    entries, start = [], 0
    for entry in stored.inputs:
        path, start = paths[places[start]], start + entry.size
        owner = next(x for x in declared.inputs if path[: len(x.path)] == x.path)
        if entry.shape not in ((), owner.shape):
            raise UsageError(
                f"{entry.name!r} has the shape {entry.shape} in {whose}, and {owner.shape} in the "
                "environment."
            )
        entries.append(
            entry.model_copy(update={"path": owner.path if entry.shape else path, "alias": entry.name})
        )
    actions = _bound_actions(stored.actions, declared.actions, whose)
    if stored.masked != declared.masked or (
        stored.masked and MaskFormat(actions).sizes != declared.mask_format().sizes
    ):
        raise UsageError(
            f"The environment's action masks differ from those of {whose}. The log needs the columns of "
            "the same mask, or both none."
        )
    entries += [declared.mask_entry] if declared.masked else []
    return declared.model_copy(update={"entries": tuple(entries), "actions": actions})


def _bound_actions(stored: Actions, declared: Actions, whose: str) -> Actions:
    """In the environment's form, with the ranges that the log has played."""
    misfit = UsageError(
        f"The environment's actions differ from those of {whose}: {declared.describe()} against "
        f"{stored.describe()}."
    )
    names = [list(map(_plain, part_names(each))) for each in (stored, declared)]
    if len(names[0]) != len(names[1]) or (names[0] != names[1] and sorted(names[0]) == sorted(names[1])):
        raise misfit
    own = [(leaf, *ends) for leaf in stored.leaves for ends in leaf.bounds]
    leaves = []
    for leaf, parts in declared.by_leaf(range(len(own))):
        sources, low, high = zip(*(own[part] for part in parts), strict=True)
        choices = sources[0].choices
        if any(isinstance(x, str) for x in choices) or (len(parts) > 1 and any(x.choices for x in sources)):
            raise misfit
        if not leaf.is_float and (sources[0].is_float or any(x % 1 for x in choices)):
            raise misfit
        slack = 1e-6 * np.subtract(leaf.high, leaf.low)
        if (
            np.less(choices[:1] or low, leaf.low - slack)
            | np.greater(choices[-1:] or high, leaf.high + slack)
        ).any():
            raise misfit
        dtype = leaf.dtype if leaf.is_float == sources[0].is_float else sources[0].dtype
        leaves.append(leaf.model_copy(update={"low": low, "high": high, "choices": choices, "dtype": dtype}))
    return stored.changed(container=declared.container, parts=tuple(leaves))

"""Reads the masks of an action space in each of their forms, and draws legal actions."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import tree

from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.specs.actions import Actions, digits, strides

MASK = "action_mask"
NO_ENTRY = "none"
"""As `env.mask`: no entry of the observation is a mask."""

MaskForm = Literal["joint", "per part"]
"""One element for each combination of the discrete parts, or for each value of each, in a row."""

_FIX = "Give it a 1 for each legal action and a 0 for each other, or set env.ignore=action_mask."


class BadMask(UsageError):
    """A malformed mask, which rebuilding the environment would not fix."""


class JointMask(BadMask):
    """A joint mask came, but the run holds its masks per part."""


class MaskFormat:
    """How a run holds its masks: as bool `[size]`. A mask that allows nothing stands for an unknown one."""

    def __init__(self, actions: Actions, form: MaskForm | None = None, *, short: bool = False) -> None:
        """`form` is the one that the environment gives. A table's masks are held joint in any case.

        With `short`, the mask of a lone part may end early, as with the last row of a set.
        """
        self.actions, self._short = actions, short and len(actions.sizes) == 1
        self.parts = np.flatnonzero(np.logical_not(actions.continuous))
        """The indices of the discrete parts, which are the ones that a mask covers."""
        self.sizes = [actions.sizes[part] for part in self.parts]
        self.starts = np.cumsum([0, *self.sizes])[:-1]
        """Where each of them starts in a mask per part."""
        self._lengths = {
            nests.dotted(leaf.path) or "action": int(sizes.sum())
            for leaf, sizes in actions.by_leaf(np.where(actions.continuous, 0, actions.sizes))
            if sizes.any()
        }
        self._values, self._combinations = sum(self.sizes), math.prod(self.sizes)
        self.joint = actions.is_table or form == "joint" or not self.sizes
        self.size = self._combinations if self.joint else self._values
        self.last_form: MaskForm | None = None
        """The form of the latest mask that it has read."""

    def form_of(self, length: int, *, if_both: MaskForm) -> MaskForm:
        if length == self._values == self._combinations and len(self.sizes) == 1:
            return "joint" if self.joint else "per part"
        if length == self._values == self._combinations:
            return if_both
        if length in (self._values, self._combinations):
            return "per part" if length == self._values else "joint"
        if self.sizes == self.actions.sizes and len(self.sizes) == 1:
            raise BadMask(
                f"The action mask has {length} elements, but there are {self._values} actions. {_FIX}"
            )
        raise BadMask(
            f"The action mask has {length:,} elements, but the action's {len(self.sizes)} discrete part(s) "
            f"have {self._values:,} values in all, and {_roughly(self._combinations)} combinations. Give it "
            "one element for each of either, with 1 for legal, or set env.ignore=action_mask."
        )

    def read(self, mask: Any, batch: tuple[int, ...] = (), over: np.ndarray | bool = False) -> np.ndarray:
        """`[*batch, size]` from a mask as an environment gives it. A length that fits both is per part.

        `over` marks the episodes that have ended, where a part need not have a legal value.
        """
        row = self.in_a_row(mask, batch)
        if self._short and row.shape[-1] < self._values:
            row = np.pad(row, [(0, 0)] * len(batch) + [(0, self._values - row.shape[-1])])
        self.last_form = form = self.form_of(row.shape[-1], if_both="per part")
        if form == "joint":
            if not self.joint:
                raise JointMask(
                    "The action mask is joint, but masks per part are expected. Keep to one form."
                )
            return row
        possible = np.logical_or.reduceat(row, self.starts, axis=-1)
        if not possible.all():
            if (stuck := ~possible & ~np.expand_dims(over, -1)).any():
                raise BadMask(
                    f"The action mask allows no value of the part "
                    f"{self.actions.names[self.parts[np.argwhere(stuck)[0, -1]]]!r}, though the episode has "
                    "not ended. End it there, or allow a value, such as one that does nothing."
                )
            row &= possible.all(axis=-1, keepdims=True)
        if not self.joint:
            return row
        joint = np.ones((*batch, 1), bool)
        for part in np.split(row, self.starts[1:], axis=-1):
            joint = (joint[..., None] & part[..., None, :]).reshape(*batch, -1)
        return joint

    def in_a_row(self, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """bool `[*batch, length]`, in the form that it came in."""
        by_path = isinstance(mask, Mapping) or (self.actions.container.endswith("tuple") and _is_nest(mask))
        return self._by_path(mask, batch) if by_path else _truth_values(mask, batch)

    def width_of(self, mask: Any) -> int:
        """The `size` that a mask is for, if its pointing part may have any number of values."""
        if not isinstance(mask, Mapping):
            return len(_truth_values(mask, ()))
        given = {name: nests.lookup(mask, name) for name in self._lengths}
        return sum(
            self._lengths[name] if x is None else len(_truth_values(x, ())) for name, x in given.items()
        )

    def form_for(self, nest: Any) -> MaskForm:
        """The form of a mask that is an observation's entry, from the shapes of its specs or its values."""
        ones = tree.map_structure(lambda leaf: np.ones(getattr(leaf, "shape", ()), bool), nest)
        return self.form_of(len(self.in_a_row(ones)), if_both="joint")

    def fits(self, nest: Any) -> bool:
        with contextlib.suppress(BadMask, TypeError, ValueError):
            return bool(tree.flatten(nest) and self.form_for(nest))
        return False

    def random(self, rng: np.random.Generator, legal: np.ndarray) -> np.ndarray:
        """A legal action for each row of `[N, size]`, all equally likely."""
        scores = np.where(legal, rng.random(legal.shape), -1)
        if self.actions.is_table:
            return scores.argmax(axis=1)
        numbers = rng.integers(self.actions.levels, size=(len(legal), len(self.actions.sizes)))
        if self.joint:
            numbers[:, self.parts] = digits(scores.argmax(axis=1), self.sizes)
        else:
            best = scores == np.repeat(np.maximum.reduceat(scores, self.starts, axis=1), self.sizes, axis=1)
            numbers[:, self.parts] = (
                np.maximum.reduceat(best * np.arange(self.size), self.starts, axis=1) - self.starts
            )
        return numbers

    def allows(self, legal: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """`[N]`: whether each row allows its action."""
        rows = np.arange(len(legal))
        if self.actions.is_table:
            return legal[rows, numbers]
        if self.joint:
            return legal[rows, numbers[:, self.parts] @ strides(self.sizes)]
        return legal[rows[:, None], numbers[:, self.parts] + self.starts].all(axis=1)

    def _by_path(self, mask: Any, batch: tuple[int, ...]) -> np.ndarray:
        """An array of the action that the mask leaves out, or gives `None` for, is free."""
        given: dict[str, list[Any]] = {name: [] for name in self._lengths}
        for path, piece in tree.flatten_with_path(mask):
            names = (nests.dotted(path[:end]) for end in range(1, len(path) + 1))
            if piece is not None and (name := next(filter(given.__contains__, names), None)):
                given[name].append(piece)
            elif piece is not None:
                raise BadMask(
                    f"The action mask has {nests.dotted(path)!r}, but the action's discrete arrays are: "
                    f"{', '.join(given) or 'none'}. Nest it like the action, or set env.ignore=action_mask."
                )
        rows = [np.empty((*batch, 0), bool)]
        for name, length in self._lengths.items():
            rows.append(_truth_values(given[name], batch) if given[name] else np.ones((*batch, length), bool))
            if rows[-1].shape[-1] != length:
                raise BadMask(
                    f"The action mask for {name!r} has {rows[-1].shape[-1]} elements, but that has {length} "
                    f"values. {_FIX}"
                )
        return np.concatenate(rows, axis=-1)


def _is_nest(mask: Any) -> bool:
    return isinstance(mask, list | tuple) and not (mask and np.isscalar(mask[0]))


def _truth_values(mask: Any, batch: tuple[int, ...]) -> np.ndarray:
    if isinstance(mask, list | tuple) and not mask:
        return np.zeros((*batch, 0), bool)
    try:
        pieces = [x for x in tree.flatten(mask) if x is not None] if _is_nest(mask) else [mask]
        row = np.concatenate([np.reshape(piece, (*batch, -1)) for piece in pieces], axis=-1)
    except (TypeError, ValueError):
        row = np.empty(0, object)
    if row.dtype.kind not in "biuf":
        raise BadMask(f"The action mask is no array of truth values, but {mask!r:.80}. {_FIX}")
    if row.dtype.kind != "b" and not (row >= 0).all():  # such as logits: 0 is legal, and -inf is not
        raise BadMask(f"The action mask holds {row.min()}, which is neither yes nor no. {_FIX}")
    return row.astype(bool)


def _roughly(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"about 1e{math.log10(count):.0f}"

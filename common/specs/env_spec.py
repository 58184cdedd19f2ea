"""The entries of an observation, and together with the actions the spec of an environment."""

import functools
import math
import operator
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import tree
from dm_env import specs
from pydantic import BaseModel, ConfigDict

from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK, NO_ENTRY, BadMask, MaskForm, MaskFormat
from raybow.common.specs.actions import Actions, index_among
from raybow.common.specs.game import Game, Seating
from raybow.common.specs.sets import MOST_EDGES, MOST_ROWS, BadRows, Pointer, RowSet
from raybow.common.utils.user_code import did_you_mean

Observations = dict[str, np.ndarray]
"""One array per observation entry, by the entry's name. The mask, if there is one, is under `MASK`.

A ragged entry's array holds objects, as in `ragged.py`.
"""

MOST_ENTRIES = 2_000
# Below this, float32 tells steps of 1/256 apart.
_LARGE_FOR_FLOAT32 = 2**16
_NODES, _EDGES, _LINKS = "nodes", "edges", "edge_links"


class NotFinite(UsageError):
    """An observation holds NaN or infinity."""


class Entry(BaseModel):
    """One array of an observation, in the dtype in which it is stored."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: nests.Path
    shape: tuple[int, ...]
    dtype: str
    bounds: tuple[int, int] | None = None
    """The lowest and highest value over all elements, for integers that have bounds."""
    declared: str | None = None
    """The integer or bool dtype of the environment's spec, if its values turned out to need floats."""
    exact: bool = False
    """A value that an integer `dtype` cannot hold is an error. Otherwise it is cut off, as in format 1."""
    alias: str | None = None
    """Its name, if the path does not give it. The mask is always named `MASK`, and nothing else is."""
    in_set: bool = False
    """Its first axis counts the rows of a set. If that is -1, it is *ragged*: there may be any number."""
    usual_room: int | None = None
    """For the table of a set: the most rows that the environment of training allows, if that is known."""
    depth: int | None = None
    listed: bool = False
    """As in `nests.VariableArray`."""
    words: tuple[str, ...] = ()
    """Those of a log's column. The entry holds an index into them."""

    @property
    def name(self) -> str:
        return self.alias or _name(self.path)

    @property
    def size(self) -> int:
        """Of a ragged entry, that of one row."""
        return abs(math.prod(self.shape))

    @property
    def ragged(self) -> bool:
        return self.shape[:1] == (-1,)

    @property
    def row(self) -> Self:
        return self.model_copy(update={"shape": self.shape[1:]})

    @property
    def free_shape(self) -> tuple[int | None, ...]:
        """With `None` for any number of rows, as TensorFlow has it."""
        return (None, *self.shape[1:]) if self.in_set else self.shape

    def blank(self, *batch: int) -> np.ndarray:
        """Zeros, or no rows."""
        if not self.ragged:
            return np.zeros((*batch, *self.shape), self.dtype)
        frames = np.empty(batch, object)
        frames.fill(self.read_rows(None))
        return frames

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def describe(self) -> str:
        bounds = f" in {self.bounds[0]}..{self.bounds[1]}" if self.bounds else ""
        return f"{self.dtype} {self.shape}{bounds}"

    def find(self, observation: Any) -> Any:
        """This entry's value in an observation, as it is there."""
        try:
            return nests.pick_rows(observation, self.path, self.depth, self.listed)
        except (KeyError, IndexError, TypeError, AttributeError):
            name = nests.dotted(self.path)
            raise UsageError(f"The observation has no entry {name!r}, which its spec lists.") from None

    def convert(self, value: Any) -> np.ndarray:
        """A value of any shape in this entry's dtype. The result may share memory with it."""
        if self.words and (index := index_among(self.words, value)) < 0:
            raise UsageError(
                f"Observation entry {self.name!r} is {value!r:.80}, but the log had only "
                f"{', '.join(self.words):.200}."
            )
        try:
            array = np.asarray(index if self.words else value)
        except ValueError:
            raise UsageError(f"Observation entry {self.name!r} has rows of different lengths.") from None
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise UsageError(f"Observation entry {self.name!r} is no array of numbers, but {value!r:.80}.")
        if not self.is_float and array.dtype.kind == "f" and not np.isfinite(array).all():
            raise NotFinite(self.not_finite(array))  # As an integer, it would pass for a value.
        with np.errstate(all="ignore"):  # A float that overflows is infinite, and is named as that.
            converted = array.astype(self.dtype)
        if self.exact and not self.is_float and (lost := converted != array).any():
            raise UsageError(
                f"Observation entry {self.name!r} holds {array[lost][0]}, which its spec's dtype "
                f"{self.dtype} cannot hold. Declare it as floats."
            )
        return converted

    def read_rows(self, value: Any) -> np.ndarray:
        """A ragged entry's value, in an array of its own."""
        most = MOST_EDGES if self.name.endswith(_LINKS) or _EDGES in self.name.split(".") else MOST_ROWS
        if value is None or not (count := operator.length_hint(value, 1)):
            return np.zeros((0, *self.shape[1:]), self.dtype)
        if count > most:
            raise BadRows(f"Observation entry {self.name!r} has {count:,} rows, and raybow takes {most:,}.")
        array = self.convert(value)
        if array.shape != (count, *self.shape[1:]):
            raise BadRows(
                f"Observation entry {self.name!r} has shape {array.shape}, but its spec gives each row "
                f"the shape {self.shape[1:]}."
            )
        if self.is_float and not np.isfinite(array).all():
            raise NotFinite(self.not_finite(array))
        return array.copy()

    def checked(self, array: np.ndarray, batch: tuple[int, ...] = ()) -> np.ndarray:
        if array.shape != (*batch, *self.shape):
            raise UsageError(
                f"Observation entry {self.name!r} has shape {array.shape}, but its spec says "
                f"{(*batch, *self.shape)}."
            )
        return array

    def not_finite(self, array: np.ndarray) -> str:
        value = "NaN" if np.isnan(array).any() else "an infinite value"
        return f"Observation entry {self.name!r} holds {value}."


def holds(dtype: Any, array: np.ndarray) -> bool:
    """Whether a cast keeps what matters: all of an integer, and the last digits of a large float."""
    with np.errstate(all="ignore"):
        lost = array.astype(dtype) != array
    if np.dtype(dtype).kind == "f":
        lost &= np.abs(array) >= _LARGE_FOR_FLOAT32
    return not lost.any()


class EnvSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    entries: tuple[Entry, ...]
    actions: Actions
    mask_apart: bool = False
    """The entry `MASK` is no part of the observation: `action_masks()` or the step's info gives it."""
    mask_form: MaskForm | None = None
    """In which the environment gives its masks. Format 1 has joint ones, and does not say so."""
    mask_name: str = MASK
    """The mask's dotted name in the simulator's observation or info, or `NO_ENTRY`. An entry of another name
    than `MASK` is an input of the network too."""
    game: Game | None = None
    """If there are several players. The entries and the actions are then those of all seats together."""
    sets: tuple[RowSet, ...] = ()
    pointer: Pointer | None = None
    mask_optional: bool = False
    """Its simulator gives masks only now and then, so a policy does not insist on one."""
    elapsed: str | None = None
    """The key of a step's info that holds the time that it took."""
    from_log: bool = False
    """It comes from a log's columns, and not from a simulator."""
    mask_columns: tuple[str, ...] = ()
    """The columns of that log that held the mask."""

    @classmethod
    def from_dm_env(
        cls, observation_spec: Any, action_spec: Any, ignore: Collection[str] = (), mask: str = MASK
    ) -> Self:
        """The specs as they are declared, without the entries that are ignored or cannot be learnt."""
        actions = Actions.from_dm_env(action_spec)
        left_out = unlearnable(observation_spec, ignore)
        leaves = [leaf for leaf in _wanted(observation_spec, ignore) if _name(leaf[0]) not in left_out]
        if len(leaves) > MOST_ENTRIES:
            raise UsageError(
                f"The observation has {len(leaves):,} entries, and raybow takes {MOST_ENTRIES:,}. Put them "
                "into a few arrays, as Gymnasium's FlattenObservation does."
            )
        found, form = {}, None
        for path, spec in leaves:
            if MASK not in path or MASK in ignore or mask != MASK:
                found[path] = _entry(path, spec)
            elif (root := path[: path.index(MASK) + 1]) not in found:
                found[root], form = _mask_entry(root, nests.pick(observation_spec, root), actions)
        entries = tuple(found.values())
        for path, spec in nests.paths(observation_spec) if mask not in (MASK, NO_ENTRY) else ():
            if nests.dotted(path) == mask:
                try:
                    entry, form = _mask_entry(path, spec, actions)
                except BadMask as error:
                    raise BadMask(f"{mask!r} cannot be the mask (env.mask). {error}") from None
                entries += (entry.model_copy(update={"alias": MASK}),)
        names = [entry.name for entry in entries]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise UsageError(f"Two observation entries are named {min(repeated)!r}. Rename one of them.")
        if not set(names) - {MASK}:
            reasons = "".join(f" {name!r} {reason}." for name, reason in left_out.items())
            raise UsageError(
                f"The observation has no entry to learn from.{reasons} Give it numbers"
                f"{', and leave them out of env.ignore' if ignore else ''}."
            )
        return cls(
            entries=entries, actions=actions, mask_form=form, mask_name=mask, sets=_declared_sets(entries)
        )

    @property
    def inputs(self) -> tuple[Entry, ...]:
        """The entries that the network sees: all but the mask."""
        return tuple(entry for entry in self.entries if entry.name != MASK)

    @property
    def observed(self) -> tuple[Entry, ...]:
        """The entries that an observation holds."""
        return self.inputs if self.mask_apart else self.entries

    def entry(self, name: str) -> Entry:
        return next(entry for entry in self.entries if entry.name == name)

    @property
    def pointed(self) -> RowSet | None:
        """The set that the action points at."""
        return next((each for each in self.sets if self.pointer and each.name == self.pointer.at), None)

    @property
    def masked(self) -> bool:
        return len(self.inputs) < len(self.entries)

    @property
    def mask_entry(self) -> Entry:
        return self.entry(MASK)

    @property
    def mask_key(self) -> str:
        """Under which a step's info may hold the mask."""
        return MASK if self.mask_name == NO_ENTRY else self.mask_name

    @property
    def frame_bytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries)

    def mask_format(self) -> MaskFormat:
        return MaskFormat(self.actions, self.mask_form, short=any(e.ragged for e in self.entries))

    def own_mask(self, observation: Any, apart: Any) -> Any:
        """As the simulator gives it: in the observation, or else `apart` from it."""
        return self.mask_entry.find(observation) if self.masked and not self.mask_apart else apart

    def with_mask_apart(self, form: MaskForm | None) -> Self:
        mask = Entry(path=(MASK,), shape=(MaskFormat(self.actions, form).size,), dtype="bool")
        return self.model_copy(
            update={"entries": (*self.inputs, mask), "mask_apart": True, "mask_form": form}
        )

    def with_bins(self, bins: int | None) -> Self:
        game = self.game and self.game.with_bins(bins)
        actions = self.actions.with_bins(bins, masked=self.masked or bool(game))
        return self.model_copy(update={"actions": actions, "game": game})

    def with_sets(
        self, sets: tuple[RowSet, ...], pointer: Pointer | None = None, part: int | None = None
    ) -> Self:
        """Ragged entries of no set are dropped. So is an input that repeats a pointer's mask."""
        members = {name for each in sets for name in (*each.entries, *each.edges)}
        mask = self.mask_entry.path if pointer and self.masked and not self.mask_apart else None
        entries = tuple(
            entry.model_copy(update={"in_set": entry.name in members})
            for entry in self.entries
            if entry.name in (MASK, *members) or not (entry.ragged or entry.path == mask)
        )
        spec = self.model_copy(update={"entries": entries, "sets": sets, "pointer": pointer})
        return spec.with_actions(self.actions.changed(pointer=part)) if part is not None else spec

    def with_actions(self, actions: Actions) -> Self:
        """With a mask to match. In a game, all seats get them."""
        game = self.game and self.game.model_copy(update={"actions": (actions,)})
        spec = self.model_copy(update={"actions": actions, "game": game})
        if not self.masked:
            return spec
        by_part = self.mask_entry.shape == tuple(self.mask_format().sizes) and not self.mask_apart
        shape = (
            spec.mask_format().sizes if by_part and self.mask_form == "joint" else [spec.mask_format().size]
        )
        return spec.with_inputs({MASK: self.mask_entry.model_copy(update={"shape": tuple(shape)})})

    def seating(self) -> Seating:
        assert self.game is not None
        return Seating(self.game, [(entry.path, entry) for entry in self.observed], self.mask_form)

    def holds_mask_per_part(self, entry: Entry) -> bool:
        """Then the observation's value is for `MaskFormat.read`, and not yet of the entry's shape."""
        return entry.name == MASK and self.mask_form == "per part"

    def with_inputs(self, inputs: dict[str, Entry]) -> Self:
        """The same, with some of the entries replaced."""
        return self.model_copy(update={"entries": tuple(inputs.get(e.name, e) for e in self.entries)})


def unlearnable(observation_spec: Any, ignore: Collection[str]) -> dict[str, str]:
    """The entries that are neither ignored nor numeric arrays, each with the rest of a sentence about it."""
    return {
        _name(path): reason
        for path, spec in _wanted(observation_spec, ignore)
        if (reason := nests.why_unlearnable(spec, f"observation entry {_name(path)!r}", rows=True))
    }


@functools.lru_cache(2 * MOST_ENTRIES)
def _name(path: nests.Path) -> str:
    return MASK if path[-1:] == (MASK,) else nests.dotted(path) or "observation"


def _wanted(observation_spec: Any, ignore: Collection[str]) -> list[tuple[nests.Path, Any]]:
    """The leaves that are not ignored, by their own name or by that of a dict or tuple above them.

    The arrays of a nested mask that is ignored stay, as inputs. Format 1 took them for that.
    """
    leaves = tree.flatten_with_path(observation_spec)
    names = [
        {_name(path), *({_name(path[:end]) for end in range(1, len(path))} - {MASK})} for path, _ in leaves
    ]
    known = set().union(*names)
    for name in ignore:
        if name not in known and name != MASK:
            hint = did_you_mean(name, known) or f" It has {', '.join(sorted(known))}."
            raise UsageError(f"env.ignore names {name!r}, but the observation has no such entry.{hint}")
    return [leaf for leaf, own in zip(leaves, names, strict=True) if own.isdisjoint(ignore)]


def _mask_entry(path: nests.Path, spec: Any, actions: Actions) -> tuple[Entry, MaskForm]:
    if getattr(spec, "shape", ())[:1] == (-1,):
        return Entry(
            path=path, shape=(MaskFormat(actions).size,), dtype="bool", **_place_in_set(spec)
        ), "per part"
    form = (masks := MaskFormat(actions)).form_for(spec)
    if not isinstance(spec, specs.Array) or form == "per part":
        return Entry(path=path, shape=(masks.size,), dtype="bool"), "per part"
    return Entry(path=path, shape=spec.shape, dtype="bool"), form


def _entry(path: nests.Path, spec: Any) -> Entry:
    """An input of the network."""
    dtype, bounds = spec.dtype.name, None
    if spec.dtype.kind == "f":
        dtype = "float64" if spec.dtype.itemsize > 4 else "float32"
    elif spec.dtype.kind != "b" and isinstance(spec, specs.BoundedArray):
        bounds = int(spec.minimum.min()), int(spec.maximum.max())
    alias = f"{nests.dotted(path)}_input" if _name(path) == MASK else None
    rows = {"in_set": True, **_place_in_set(spec)} if spec.shape[:1] == (-1,) else {}
    return Entry(path=path, shape=spec.shape, dtype=dtype, bounds=bounds, alias=alias, **rows)


def _place_in_set(spec: Any) -> dict[str, Any]:
    return {"depth": getattr(spec, "depth", None), "listed": getattr(spec, "listed", False)}


def _declared_sets(entries: tuple[Entry, ...]) -> tuple[RowSet, ...]:
    """Each of Gymnasium's sets, and each other ragged entry. Those beside an `edge_links` form a graph."""
    ragged, sets = {entry.name: entry for entry in entries if entry.ragged}, []
    for links in [name for name, entry in ragged.items() if name.endswith(_LINKS) and entry.shape == (-1, 2)]:
        prefix = links.removesuffix(_LINKS)
        nodes, edges = (
            [n for n in ragged if f"{n}.".startswith(f"{prefix}{key}.")] for key in (_NODES, _EDGES)
        )
        if nodes:
            sets.append(
                RowSet(name=prefix[:-1] or "observation", entries=tuple(nodes), edges=(links, *edges))
            )
            ragged = {name: entry for name, entry in ragged.items() if name not in (links, *nodes, *edges)}
    columns: dict[str, list[str]] = {}
    for name, entry in ragged.items():
        columns.setdefault(_name(entry.path[: len(entry.path) - (entry.depth or 0)]), []).append(name)
    return (*sets, *(RowSet(name=name, entries=tuple(names)) for name, names in columns.items()))

"""Reads what a user's program asks a policy: an observation as its environment gave it, a mask and a seat."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from raybow.common import ragged
from raybow.common.errors import UsageError
from raybow.common.networks.row_tables import padded_rows
from raybow.common.policy_state import State, stacked
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.env_spec import MASK, EnvSpec, NotFinite, Observations
from raybow.common.specs.game import Seating, own_mask
from raybow.common.specs.resizing import resized
from raybow.common.specs.row_rules import RowRules
from raybow.common.specs.sets import MOST_PLAIN_CHOICES, MOST_ROWS, BadRows, Choices

_EMPTY_MASK = "The action mask allows no action. If the episode is over, reset the environment first."


class Sized(NamedTuple):
    """A spec at one size of its sets, with what follows from it."""

    spec: EnvSpec
    masks: MaskFormat
    seating: Seating | None
    rules: RowRules
    everything: np.ndarray  # [1, masks.size], the mask that allows all actions

    @classmethod
    def of(cls, spec: EnvSpec) -> Self:
        masks, seating = spec.mask_format(), spec.seating() if spec.game else None
        return cls(spec, masks, seating, RowRules(spec), np.ones((1, masks.size), bool))


class Asked(NamedTuple):
    sized: Sized
    seat: int
    arrays: Observations  # [1, ...]: one frame, or whole stacks
    depth: int  # of the stack that this frame has to be added to, or 0 for whole stacks
    mask: np.ndarray  # [1, masks.size]
    mask_was_apart: bool

    def stacks_after(self, before: State | None) -> Observations:
        if not self.depth:
            return self.arrays
        return stacked(self.arrays, self.depth, self.arrays, np.zeros(1, bool), before and before.stacks)

    def actions(self, numbers: np.ndarray) -> list[Any]:
        """`action` for each of a batch, all of which are of this size and seat."""
        if self.sized.seating or self.sized.spec.actions.container != "array":
            return list(map(self.action, numbers))
        return list(self.sized.spec.actions.decode(numbers))

    def action(self, numbers: np.ndarray) -> Any:
        """In the environment's own form."""
        action = self.sized.spec.actions.decode(numbers)
        return self.sized.seating.action(self.seat, action) if self.sized.seating else action


class Reader:
    """Raises `UsageError` for all that a policy cannot act on."""

    def __init__(self, spec: EnvSpec, frame_stack: int, *, exact: bool = False) -> None:
        """With `exact`, it takes only single frames, with sets of the spec's own sizes."""
        self._trained, self._depth, self._exact = Sized.of(spec), frame_stack, exact
        self._resized = functools.lru_cache(64)(lambda rows, n: Sized.of(resized(spec, dict(rows), n)))
        part = spec.actions.pointer
        self._choices = None if part is None else Choices(self._trained.masks, part)

    def seat_of(self, agent: Any) -> int:
        if (seating := self._trained.seating) is None and agent is not None:
            raise UsageError(f"This policy was trained alone, so it has no seat {agent!r}. Leave agent out.")
        return seating.number(agent) if seating else 0

    def read(
        self,
        observation: Any,
        mask: Any = None,
        agent: Any = None,
        *,
        over: bool = False,
        finite: bool = True,
    ) -> Asked:
        """An episode that is `over` needs no legal action. Unless it must be `finite`, NaN is read as 0."""
        (spec, _, seating, *_), seat = self._trained, self.seat_of(agent)
        if mask is None and spec.mask_apart:
            mask = own_mask(observation, name=spec.mask_name)
            if (
                spec.mask_columns
                and isinstance(observation, Mapping)
                and observation.keys() >= {*spec.mask_columns}
            ):
                mask = [observation[name] for name in spec.mask_columns]
            if mask is None and not spec.mask_optional and (spec.game is None or spec.game.is_masked(seat)):
                raise UsageError(
                    "This policy was trained with action masks, so it needs to know the legal actions. Pass "
                    'mask=env.action_masks() or mask=info["action_mask"], or all ones if all are legal.'
                )
        observation = seating.observation(seat, observation) if seating else observation
        values = ((e, e.find(observation)) for e in spec.inputs)
        values = values if finite else ((e, _finite(x)) for e, x in values)
        arrays = {e.name: (e.read_rows if e.ragged else e.convert)(x) for e, x in values}
        resizes = spec.sets and not self._exact
        sized = self._size_for(arrays, spec.own_mask(observation, mask)) if resizes else self._trained
        if sized.seating:
            if mask is not None and not over and not sized.seating.legal(seat, mask).any():
                raise UsageError(_EMPTY_MASK)
            mask = sized.seating.mask(seat, mask)
        whole = not self._exact and all(
            arrays[entry.name].shape == (self._depth, *entry.shape) for entry in spec.inputs
        )
        frames = _frames(sized.spec, arrays, whole)
        legal = _legal(sized, observation, mask, (self._depth,) * whole, over)
        if spec.sets and (problems := sized.rules.problems(frames | {MASK: legal}, np.array([not over]))):
            raise BadRows(problems[0])
        legal = sized.rules.narrowed(legal, frames)
        return Asked(
            sized, seat, frames, 0 if whole else self._depth, legal, mask is not None or spec.mask_apart
        )

    def _size_for(self, arrays: Observations, mask: Any) -> Sized:
        spec, masks, *_ = self._trained
        counts = {each.name: len(np.atleast_1d(arrays[each.entries[0]])) for each in spec.sets}
        if (most := max(counts.values())) > MOST_ROWS:
            raise BadRows(f"The observation has a set of {most:,} rows, and raybow takes {MOST_ROWS:,}.")
        padded = tuple((each.name, counts[each.name]) for each in spec.sets if each.padding is not None)
        if not (spec.pointer and spec.pointed and self._choices):
            return self._resized(padded, None)
        needed, trained = counts[spec.pointer.at] + spec.pointer.plain, spec.actions.sizes[self._choices.part]
        if spec.pointed.padding is not None or mask is None:
            return self._resized(padded, needed if spec.pointed.padding is not None else max(needed, trained))
        values = self._choices.values(masks.width_of(mask))
        if (
            len(spec.actions.sizes) == 1
            and values <= needed - spec.pointer.last
            and values != trained
            and (spec.mask_apart or spec.mask_form == "per part")
        ):
            values = max(trained, padded_rows(values))  # It ends with the rows, and each size would compile.
        if not 0 < values <= 2 * MOST_ROWS + MOST_PLAIN_CHOICES and values != trained:
            raise BadRows(f"The action mask would be for {values:,} rows, and raybow takes {MOST_ROWS:,}.")
        return self._resized(padded, values)


def _finite(value: Any) -> Any:
    return None if value is None else np.nan_to_num(value, posinf=0, neginf=0).clip(-1e30, 1e30)


def _frames(spec: EnvSpec, arrays: Observations, whole: bool) -> Observations:
    frames = {}
    for entry in spec.inputs:
        array = arrays[entry.name]
        if entry.is_float and not np.isfinite(array).all():
            raise NotFinite(f"{entry.not_finite(array)} A policy needs finite numbers.")
        frames[entry.name] = (
            ragged.of([array]) if entry.ragged else (array if whole else entry.checked(array))[None].copy()
        )
    return frames


def _legal(sized: Sized, observation: Any, mask: Any, stack: tuple[int, ...], over: bool) -> np.ndarray:
    """`[1, masks.size]`: what both `mask` and the observation's newest frame allow."""
    spec, masks, *_ = sized
    if mask is None and (spec.mask_apart or not spec.masked):
        return sized.everything
    legal = np.ones(masks.size, bool) if mask is None else masks.read(mask, over=over)
    if spec.masked and not spec.mask_apart:
        entry = spec.mask_entry
        value = entry.find(observation)
        own = (
            masks.read(value, stack, over=True)
            if spec.holds_mask_per_part(entry)
            else entry.checked(entry.convert(value), stack)
        )
        legal = legal & own.reshape(-1, masks.size)[-1]
    # Where the mask is per part, each part needs a legal value.
    if not over and not np.logical_or.reduceat(legal, [0] if masks.joint else masks.starts).all():
        raise UsageError(_EMPTY_MASK)
    return legal[None]

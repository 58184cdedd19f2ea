"""What holds between an observation's sets and its legal actions."""

from collections.abc import Mapping

import numpy as np

from raybow.common import ragged
from raybow.common.specs.env_spec import MASK, EnvSpec
from raybow.common.specs.sets import Choices


class RowRules:
    """For the sets that are not padded. A padded table's shape and mask say all."""

    def __init__(self, spec: EnvSpec) -> None:
        self._sets, self._masks = [each for each in spec.sets if each.padding is None], spec.mask_format()
        self._pointer = spec.pointer if spec.pointed in self._sets else None
        if self._pointer and spec.pointed and spec.actions.pointer is not None:
            self._counted, self._choices = spec.pointed.entries[0], Choices(self._masks, spec.actions.pointer)

    def narrowed(self, legal: np.ndarray, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[F, masks.size]`, without the rows that are not there."""
        if self._pointer is None:
            return legal
        rows = ragged.counts(arrays[self._counted])
        absent = self._choices.absent(self._pointer, rows, legal.shape[1])
        if self._pointer.last_is_assumed and (vague := legal.all(axis=1)).any():
            absent[vague] = self._choices.absent(
                self._pointer.model_copy(update={"last": 0}), rows[vague], legal.shape[1]
            )
        return legal & ~absent

    def problems(self, arrays: Mapping[str, np.ndarray], asked: np.ndarray) -> dict[int, str]:
        """What is wrong, by frame. `asked` marks the frames that need an action."""
        found: dict[int, str] = {}
        if self._pointer is not None:
            shape, rows = (len(asked), self._masks.size), ragged.counts(arrays[self._counted])
            legal = arrays[MASK].reshape(shape) if MASK in arrays else np.ones(shape, bool)
            left, starts = self.narrowed(legal, arrays), [0] if self._masks.joint else self._masks.starts
            for frame in np.flatnonzero(asked & ~np.logical_or.reduceat(left, starts, axis=1).all(axis=1)):
                found[int(frame)] = (
                    f"{self._pointer.at!r} has {rows[frame]} rows, so no action is left, though the episode "
                    "has not ended. End it there, or offer a plain choice, such as to wait."
                )
            for frame in np.flatnonzero(asked & (left != legal).any(axis=1) & ~legal.all(axis=1)):
                found[int(frame)] = (
                    f"The action mask allows a row that is not there: {self._pointer.at!r} has {rows[frame]} "
                    f"rows, and element {(left != legal)[frame].argmax()} is set. If that is a plain choice, "
                    "count it in env.plain_choices."
                )
        for each in self._sets:
            found |= each.problems(arrays)
        return found

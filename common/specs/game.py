"""The seats of a game, and how one network serves them all.

The network sees the number of the seat that is to move, beside that seat's observation. Where seats observe
differently, each kind of observation has inputs of its own, which are 0 on the turns of the other kinds.
Where they act differently, the network has the actions of all, and a mask leaves each seat its own.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK, NO_ENTRY, BadMask, JointMask, MaskForm, MaskFormat
from raybow.common.specs.actions import Actions
from raybow.common.utils.user_code import did_you_mean

SEAT = "seat"
MAX_SEATS = 1000
_MOST_SHOWN = 8


class Seat(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    key: str | None
    """The key of this seat's observation in the network's. With `None`, its entries are at the top level."""
    actions: int
    """An index into `Game.actions`."""
    masked: bool | None = None
    """Whether it has action masks. `None` if it was not seen to move, as in older stored runs."""


class Game(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    seats: tuple[Seat, ...]
    actions: tuple[Actions, ...]
    """Each kind once. Of several, the tables share the network's first part, and the others follow it."""
    simultaneous: bool
    masks_taken_out: bool
    """A mask in an observation reaches the network apart from it, as it must if seats differ."""

    @property
    def names(self) -> list[str]:
        return [seat.name for seat in self.seats]

    def describe(self) -> str:
        return ", ".join(self.names[:_MOST_SHOWN] + ["..."] * (len(self.seats) > _MOST_SHOWN))

    def is_masked(self, seat: int) -> bool:
        """For a game whose spec has a mask. Where the seats' actions differ, it has one in any case."""
        masked = self.seats[seat].masked
        return len(self.actions) == 1 if masked is None else masked

    def with_masked(self, masked: Mapping[int, bool]) -> Self:
        seats = (seat.model_copy(update={"masked": masked.get(n)}) for n, seat in enumerate(self.seats))
        return self.model_copy(update={"seats": tuple(seats)})

    def sides(self, kind: str, named: Sequence[Sequence[str]] | None) -> np.ndarray:
        """bool `[sides, seats]`. A team is one side. Among rivals, a seat that is not `named` plays alone."""
        if kind == "team":
            return np.ones((1, len(self.seats)), bool)
        leaders = {name: side[0] for side in named or () for name in side}
        labels = np.array([self.names.index(leaders.get(name, name)) for name in self.names])
        return labels == np.unique(labels)[:, None]

    def with_bins(self, bins: int | None) -> Self:
        actions = tuple(each.with_bins(bins, masked=True) for each in self.actions)
        return self.model_copy(update={"actions": actions})


class Seating:
    """Translates between a seat's own observations, masks and actions, and the network's."""

    def __init__(
        self, game: Game, arrays: Iterable[tuple[nests.Path, Any]], mask_form: MaskForm | None = None
    ) -> None:
        """`arrays` has the path of each array of the network's observation, and its `shape` and `dtype`."""
        self.game = game
        self._numbers = {name: number for number, name in enumerate(game.names)}
        self._alike = len(game.actions) == 1
        self._joint = self._alike and mask_form == "joint"
        arrays = list(arrays)
        short = any(-1 in array.shape for _, array in arrays)
        self._masks = [MaskFormat(x, mask_form if self._alike else None, short=short) for x in game.actions]
        self._blank: dict[Any, Any] = {}
        for path, array in arrays:
            parent = functools.reduce(lambda nest, key: nest.setdefault(key, {}), path[:-1], self._blank)
            parent[path[-1]] = np.full([max(0, n) for n in array.shape], MASK in path, array.dtype)
        table = max((each.count for each in game.actions if each.is_table), default=0)
        self._blocks = [kind for kind, each in enumerate(game.actions) if not each.is_table]
        self._first_values = dict.fromkeys(range(len(game.actions)), 0)
        self._idle_masks = [np.arange(table) == 0] * bool(table)
        for kind in self._blocks:
            masks, self._first_values[kind] = self._masks[kind], table
            self._idle_masks.append(np.isin(np.arange(sum(masks.sizes)), masks.starts))
            table += game.actions[kind].count

    def number(self, agent: Any) -> int:
        if agent is None:
            raise UsageError(f"This policy plays a game. Name its seat with agent=: {self.game.describe()}.")
        if (name := str(agent)) not in self._numbers:
            hint = did_you_mean(name, self._numbers) or f" It has {self.game.describe()}."
            raise UsageError(f"The game has no seat {name!r}.{hint}")
        return self._numbers[name]

    def blank(self, seat: int) -> dict[Any, Any]:
        """The network's observation for a seat that sees nothing more."""
        return self._blank | {SEAT: np.array(seat, np.int32)}

    def observation(self, seat: int, own: Any) -> dict[Any, Any]:
        if (key := self.game.seats[seat].key) is not None:
            return self.blank(seat) | {key: own}
        if not isinstance(own, Mapping):
            raise UsageError(f"The observation must be a dict, as its space says, but it is {own!r:.80}.")
        return {**own, SEAT: np.array(seat, np.int32)}

    def mask(self, seat: int, own: Any) -> Any:
        """Turns a seat's own mask into one over the network's actions. `None` stands for no mask."""
        if self._alike:
            return own
        kind, pieces = self.game.seats[seat].actions, list(self._idle_masks)
        place = self._place(kind)
        legal = self.legal(seat, own)[: len(pieces[place])]
        pieces[place] = np.concatenate([legal, np.zeros(len(pieces[place]) - len(legal), bool)])
        return np.concatenate(pieces)

    def action(self, seat: int, networks: Any) -> Any:
        """Turns the network's decoded action into the seat's own action."""
        if self._alike:
            return networks
        kind = self.game.seats[seat].actions
        actions, own = self.game.actions[kind], networks[self._place(kind)] if self._blocks else networks
        return actions.decode(own % actions.count) if actions.is_table else own

    def widened(self, seat: int, networks: Actions, own: Any) -> Any:
        """Undoes `action`. The parts of the other seats get their first values."""
        if self._alike:
            return own
        kind = self.game.seats[seat].actions
        own = self.game.actions[kind].encode(own) if self.game.actions[kind].is_table else own
        if not self._blocks:
            return own
        idle = networks.decode(np.zeros(networks.shape, int))
        return tuple(own if place == self._place(kind) else part for place, part in enumerate(idle))

    def values(self, seat: int, networks: np.ndarray) -> np.ndarray:
        kind = self.game.seats[seat].actions
        return networks[self._first_values[kind] :][: self.game.actions[kind].count]

    def mask_format(self, seat: int) -> MaskFormat:
        """The format of masks over the seat's own actions."""
        return self._masks[self.game.seats[seat].actions]

    def legal(self, seat: int, own: Any) -> np.ndarray:
        """A seat's own mask, as its `mask_format` holds it."""
        masks = self.mask_format(seat)
        if own is None:
            return np.ones(masks.size, bool)
        try:
            row = masks.in_a_row(own)
            return row if self._joint and len(row) == masks.size else masks.read(row)
        except JointMask as error:
            raise BadMask(str(error)) from None

    def _place(self, kind: int) -> int:
        """The position of this kind of action within the network's action."""
        tables = len(self._idle_masks) - len(self._blocks)
        return tables + self._blocks.index(kind) if kind in self._blocks else 0


def own_mask(observation: Any, info: Any = None, name: str = MASK) -> Any:
    """A seat's mask: from its observation, or else from its info. `name` is the spec's `mask_name`."""
    if name != NO_ENTRY and (mask := nests.lookup(observation, name)) is not None:
        return mask
    return nests.lookup(info, MASK if name == NO_ENTRY else name)

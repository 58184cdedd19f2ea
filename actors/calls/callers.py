"""The source for simulators that call in. Its rows show whichever streams have just asked."""

from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from raybow.actors.sources.envs.protocol import FIRST, Steps
from raybow.actors.sources.lockstep import timed
from raybow.actors.sources.protocol import Moves, Turns, Viewpoint
from raybow.common.config import Config
from raybow.common.questions import Asked
from raybow.common.specs.env_spec import MASK, EnvSpec
from raybow.common.specs.row_rules import RowRules

MOST_STREAMS = 256


class Call(NamedTuple):
    """One stream's time step."""

    stream: int
    step_type: int
    reward: float
    discount: float
    elapsed: float
    asked: Asked | None  # None at an end without an observation
    viewpoint: Viewpoint | None = None  # if it wants an action


class Callers:
    """A `Source` as far as policies and adders go. Nobody steps it: a `Switchboard` brings its turns.

    A row without a call shows a spare stream, whose episode has just begun and which asks for nothing.
    """

    seats, in_lockstep, takes_turns = 1, False, False

    def __init__(self, spec: EnvSpec, config: Config) -> None:
        self.size, self.masks, self.sides = (
            config.actors.envs_per_actor,
            spec.mask_format(),
            np.ones((1, 1), bool),
        )
        self.streams, self.envs = MOST_STREAMS + self.size, SimpleNamespace(spec=spec)
        self._spec, self._rules, self._discount = spec, RowRules(spec), config.agent.discount
        self._returns = np.zeros(self.streams)
        self._shown: dict[int, Call] = {}
        self._next_row = 0

    def turns(self, calls: list[Call]) -> tuple[Turns, list[int]]:
        """Also gives each call's row. Rows take turns, since each has an epsilon of its own."""
        rows = [(self._next_row + n) % self.size for n in range(len(calls))]
        self._next_row, self._shown = (rows[-1] + 1) % self.size, dict(zip(rows, calls, strict=True))
        streams, asked = MOST_STREAMS + np.arange(self.size), np.zeros(self.size, bool)
        frames = {entry.name: entry.blank(self.size) for entry in self._spec.entries}
        types, numbers = np.full(self.size, FIRST, np.int8), np.zeros((3, self.size), np.float32)
        for row, call in self._shown.items():
            streams[row], types[row], asked[row] = call.stream, call.step_type, call.viewpoint is not None
            numbers[:, row] = call.reward, call.discount, call.elapsed
            self._returns[call.stream] = call.reward + self._returns[call.stream] * (call.step_type != FIRST)
            for name, x in call.asked.arrays.items() if call.asked else ():
                frames[name][row] = x[0]
            if call.asked and MASK in frames:
                frames[MASK][row] = call.asked.mask.reshape(frames[MASK].shape[1:])
        steps = Steps(types, numbers[0], numbers[1], frames, None, numbers[2])
        legal = self._rules.narrowed(steps.legal(self.masks), frames)
        return Turns(steps, steps, streams, asked, legal, self._returns[streams]), rows

    def only(self, turns: Turns, rows: list[int]) -> Turns:
        """The turns as a policy sees them that plays no other rows."""
        if len(rows) == len(self._shown):
            return turns
        own = np.isin(np.arange(self.size), rows)
        steps = turns.steps._replace(
            step_type=np.where(own, turns.steps.step_type, FIRST), reward=turns.steps.reward * own
        )
        streams = np.where(own, turns.streams, MOST_STREAMS + np.arange(self.size))
        return Turns(steps, steps, streams, turns.asked & own, turns.legal, turns.returns)

    def viewpoint(self, row: int) -> Viewpoint | None:
        return self._shown[row].viewpoint

    def for_learning(self, moves: Moves, turns: Turns) -> tuple[Moves, Turns]:
        return moves, turns._replace(steps=timed(turns.steps, self._discount))


def viewpoint_of(asked: Asked, observation: Any, mask: Any) -> Viewpoint:
    spec, seating = asked.sized.spec, asked.sized.seating
    if seating is None:
        return Viewpoint(observation, mask, {}, None, spec.actions, lambda action: action)
    seat, widen = seating.game.seats[asked.seat], partial(seating.widened, asked.seat, spec.actions)
    return Viewpoint(observation, mask, {}, seat.name, seating.game.actions[seat.actions], widen)

"""What a source shows to a policy, and what it takes back.

A source has N *rows*, each a simulator with one or more *seats*. A single agent is a game of one seat. A
*stream* is one seat of one row, and has the number `row * seats + seat`. At each step, every row shows the
turn of one of its streams.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from raybow.actors.sources.envs.protocol import BatchedEnv, Steps
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.actions import Actions


class Turns(NamedTuple):
    """The present turn in each of N rows."""

    steps: Steps  # as the streams see them: FIRST at a seat's first turn, and LAST when it is out
    episodes: Steps  # the same time steps as the simulators see them: LAST when all seats are out
    streams: np.ndarray  # [N], whose turn it is
    asked: np.ndarray  # bool [N], the rows that wait for an action
    legal: np.ndarray  # bool [N, masks.size]
    returns: np.ndarray = np.zeros(0)  # [N], what each stream has earned in its episode; the loop adds it


class Moves(NamedTuple):
    """A policy's answer to `Turns`, with what is stored beside it. Rows that were not asked mean nothing."""

    actions: np.ndarray  # int32 [N, *actions.shape], by number
    explored: np.ndarray  # bool [N], not the action that the network holds best; a return is cut there
    learnt: np.ndarray  # bool [N], to be learnt from
    guided: np.ndarray  # float32 [N], a deadline: the move is imitated until the run has so many steps
    memory: np.ndarray  # [N, network.memory], the recurrent state after the move
    exact: Mapping[int, Any] = {}  # by row, continuous actions that need not be one of the bins
    predicted: Callable[[], np.ndarray] | None = None  # gives [2, N, atoms]: returns, and their probabilities

    def stored(self, rows: slice) -> "Moves":
        """What an adder keeps of these rows."""
        return Moves(
            self.actions[rows], self.explored[rows], self.learnt[rows], self.guided[rows], self.memory[rows]
        )

    @classmethod
    def plain(cls, actions: np.ndarray, memory: int = 0) -> Self:
        no, state = np.zeros(len(actions), bool), np.zeros((len(actions), memory), np.float32)
        return cls(actions.astype(np.int32), no, ~no, no.astype(np.float32), state)

    @classmethod
    def none(cls, source: "Source", memory: int) -> Self:
        """Placeholder moves, for a step at which no row needs an action."""
        return cls.plain(np.zeros((source.size, *source.masks.actions.shape)), memory)


class Viewpoint(NamedTuple):
    """One row's turn as its simulator gave it, for a user's rule."""

    observation: Any
    mask: Any
    info: Any
    agent: str | None  # the seat's name in a game
    actions: Actions  # the seat's own
    widen: Callable[[Any], Any]  # from one of those to an action of the spec, which covers all seats


class Source(Protocol):
    """Every row must show a new turn at every step: a repeated one would be paid and stored twice.

    `step` may block. If that can take long, it calls `heartbeat.beat()`, or its worker counts as hung.
    """

    envs: BatchedEnv
    """The simulators: their seeds, faults and infos."""
    size: int
    seats: int
    streams: int
    masks: MaskFormat
    sides: np.ndarray
    """bool `[sides, seats]`: the seats that play together. There are several sides only among rivals."""
    in_lockstep: bool
    """True if each row is one fixed stream. Otherwise each stream gets an adder of its own."""
    takes_turns: bool
    """True if other seats move between a seat's action and the observation that it learns from."""

    def reset(self) -> Turns: ...

    def step(self, moves: Moves, active: np.ndarray | None = None) -> Turns:
        """Rows that are not `active` may be skipped, and mean nothing from then on."""

    def viewpoint(self, row: int) -> Viewpoint: ...

    def for_learning(self, moves: Moves, turns: Turns) -> tuple[Moves, Turns]:
        """Rewrites the latest step for the adder. Call it exactly once after each `reset` or `step`."""

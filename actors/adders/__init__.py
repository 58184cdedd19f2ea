"""Adders: how the steps of an actor's streams become the replay's items."""

from typing import Protocol

from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.items import Chunk
from raybow.common.messages import Arrays


class Adder(Protocol):
    def add(self, moves: Moves, turns: Turns) -> Chunk | None:
        """Takes each row's move and the turn after it. Returns a complete chunk, which may be empty."""

    def state(self) -> Arrays:
        """The steps that are in no chunk yet."""

    def restore(self, state: Arrays) -> None: ...

"""Adders: how the steps of an actor's streams become the replay's items."""

from typing import Protocol

import numpy as np

from raybow.actors.sources.envs.protocol import Steps
from raybow.common.items import Chunk
from raybow.common.messages import Arrays


class Adder(Protocol):
    def add(
        self, a_tm1: np.ndarray, explored_tm1: np.ndarray, steps: Steps, memory: np.ndarray
    ) -> Chunk | None:
        """Takes a step of every stream, with the actions that led to it and which of them were random.

        `memory` is the state of the network's core after those actions. Returns a chunk when one is complete.
        It may hold no item.
        """

    def state(self) -> Arrays:
        """The steps that have not left yet."""

    def restore(self, state: Arrays) -> None: ...

"""Policies: who chooses the actions. They speak NumPy, and only `network.py` imports TensorFlow."""

from typing import Protocol

import numpy as np

from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.messages import Arrays, SharedWeights


class Policy(Protocol):
    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        """Legal moves for the rows that are `asked`. A policy keeps what it remembers by stream.

        `forced` is how a wrapper takes over moves of the network: it holds the actions to play, and -1
        where the network is free. So the network's memory knows the actions that were really taken. A
        wrapper passes on those that it does not replace. Rules and chance are never wrapped, and ignore it.
        """


class Following(Policy, Protocol):
    """The network in training, or an earlier one, wherever it runs."""

    version: tuple[int, int] | None
    """Of the weights that it plays with, once it has any."""

    def want(self, weights: SharedWeights) -> None:
        """It plays with these as soon as it can."""


class Trained(Policy, Protocol):
    """A policy with weights."""

    def load(self, arrays: Arrays) -> None: ...

    def bounds(self) -> np.ndarray:
        """The lowest and the highest return that it can predict."""

    def sibling(self) -> "Trained":
        """Another of the same architecture, without noise, for an earlier policy's weights."""

"""The weights and snapshots that cross between processes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]


class Weights(NamedTuple):
    """A network's variables, the support and the input scaling among them."""

    version: tuple[int, int]  # the learner's incarnation, and its updates so far
    arrays: Arrays


class Snapshot(NamedTuple):
    """What a stateful part saves: values that JSON can hold, and arrays."""

    values: dict[str, Any]
    arrays: Arrays


class WorkerLost(Exception):
    """The process that was to answer has died."""


class SharedWeights(Protocol):
    """A small handle to weights that are stored once, however many workers fetch them."""

    @property
    def version(self) -> tuple[int, int]: ...

    def fetch(self) -> Weights:
        """Raises `WorkerLost` if the weights died with the learner that made them."""


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Undoes `prefixed`, and leaves out all other arrays."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

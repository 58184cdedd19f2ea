"""Joins the requests of several actors into batches for one network."""

from typing import Protocol

import numpy as np

from raybow.actors.inference.slot import Answer, Request, Slot
from raybow.common.messages import Arrays, Weights
from raybow.common.networks.architecture import Architecture

MOST_REQUESTS = 64


class Decider(Protocol):
    """A network that takes batches of a few fixed sizes."""

    def decide(self, request: Request) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The actions, which of them are not the best, and the memory after them."""

    def load(self, arrays: Arrays) -> None: ...


def batch_sizes(rows: int, actors: int) -> list[int]:
    """They double, so that few programs are compiled and less than half of a batch is padding."""
    most = min(actors, MOST_REQUESTS)
    return [rows * min(2**power, most) for power in range((most - 1).bit_length() + 1)]


class Batcher:
    def __init__(self, architecture: Architecture, decider: Decider, sizes: list[int]) -> None:
        self._decider, self._rows = decider, sizes[0]
        self._whole = Slot(architecture, sizes[-1]).request
        self._batches = [self._whole.first(size) for size in sizes]
        self._most = sizes[-1] // self._rows
        self.version: tuple[int, int] | None = None

    def load(self, weights: Weights) -> None:
        self._decider.load(weights.arrays)
        self.version = weights.version

    def answer(self, slots: list[Slot]) -> None:
        for start in range(0, len(slots), self._most):
            some = slots[start : start + self._most]
            answer = Answer(self.version or (0, 0), *self._decider.decide(self._joined(some)))
            for number, slot in enumerate(some):
                slot.write_answer(answer, number * self._rows)

    def _joined(self, slots: list[Slot]) -> Request:
        """The rows that pad it are those of earlier batches."""
        if len(slots) == 1:
            return slots[0].request
        for whole, *parts in zip(self._whole.arrays, *(slot.request.arrays for slot in slots), strict=True):
            np.concatenate(parts, out=whole[: len(slots) * self._rows])
        return self._batches[(len(slots) - 1).bit_length()]

"""Keeps a network at the newest weights, without making an actor wait for them."""

import contextlib
from concurrent.futures import Future

import numpy as np

from raybow.actors.policies import Trained
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.messages import SharedWeights, Weights, WorkerLost
from raybow.common.utils.executors import one_at_a_time


class WeightFollower:
    def __init__(self, policy: Trained, *, background: bool) -> None:
        self.version: tuple[int, int] | None = None
        self._policy = policy
        self._thread = one_at_a_time(background=background)
        self._wanted: SharedWeights | None = None
        self._coming: Future[Weights] | None = None

    def want(self, weights: SharedWeights) -> None:
        self._wanted = weights
        self._update()

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        self._update()
        return self._policy.act(turns, forced)

    def _update(self) -> None:
        """Takes over the weights that have arrived. Only the very first are waited for."""
        if self._coming is None and self._wanted is not None:
            self._coming, self._wanted = self._thread.submit(self._wanted.fetch), None
        if self._coming is not None and (self._coming.done() or self.version is None):
            coming, self._coming = self._coming, None
            with contextlib.suppress(WorkerLost):  # Play on with the weights at hand.
                self._policy.load(coming.result().arrays)
                self.version = coming.result().version

"""Evaluates on episodes of simulators that call in, which an actor plays."""

import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from raybow.actors.evaluation.rounds import OutOfTime
from raybow.actors.protocol import HostRole, Played
from raybow.common.messages import Arrays, WorkerLost
from raybow.common.remote import Remote

_POLL_SECONDS, _ROUND = 0.05, 8


class CalledEpisodes:
    """Stands in for `Episodes`, for its network and for its simulators, which take no seeds."""

    among_rivals, size, sides = False, _ROUND, np.ones((1, 1), bool)

    def __init__(self, patience_seconds: float) -> None:
        """It gives up once nobody has called for that long."""
        self.envs = self.network = self
        self.host: Remote[HostRole] | None = None
        self._patience = patience_seconds
        self._weights: Arrays = {}
        self._on_trial: tuple[Any, bool] | None = None  # the host, and whether it is the baseline

    def load(self, arrays: Arrays) -> None:
        self._weights, self._on_trial = arrays, None

    def play(
        self, count: int, player: Any = None, *, rivals: Sequence[Any] = ()
    ) -> Generator[None, None, Played]:
        """Any `player` stands for the baseline."""
        returns, steps = list[float](), 0
        while len(returns) < count:
            try:
                if self.host is None:
                    raise WorkerLost
                if self._on_trial != (trial := (self.host, player is not None)):
                    self.host.call(HostRole.begin_trial, self._weights if player is None else None).result()
                    self._on_trial = trial
                scored = self.host.call(HostRole.scored, count - len(returns)).result()
                returns, steps = returns + scored.returns, steps + scored.steps
                if scored.silent_seconds > self._patience:
                    raise OutOfTime
            except WorkerLost:  # Its replacement will be connected.
                self._on_trial = None
            time.sleep(_POLL_SECONDS * (len(returns) < count))
            yield
        return Played(returns, 0, None, steps=max(1, steps))

    def take_faults(self) -> list[str]:
        return []

    def reseed(self, seeds: Sequence[int]) -> bool:
        return True

    def rebuild(self, seeds: Sequence[int] = ()) -> None:
        pass

    rewind = close = rebuild

"""A table of how much there is still to see after each action, by which scouts explore."""

from collections import deque

import numpy as np

from raybow.common.messages import Arrays

# Of the table: observations times actions. Those that collide share their figures.
CELLS, FEW_CELLS = 2**22, 2**20
_DISCOUNT, _RATE = 0.95, 0.7
_SWEEP_STEPS = 32
_JITTER = 1e-3
# Numbers that are not whole are rounded to this many deviations, as the first steps show those.
_GRAIN, _STEPS_TO_SCALE_BY = 1.5, 64


class Novelty:
    """Q-learning on a bonus of 1/√n for the n-th try of an action, from the most hopeful start.

    It is kept apart from the network, whose values so stay those of the environment's own rewards.
    """

    def __init__(self, actions: int, cells: int = CELLS) -> None:
        shape = cells // actions | 1, actions
        # What an action lacks of the value of one that was never tried.
        self._staleness, self._tries = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        self._recent: deque[tuple[np.ndarray, ...]] = deque(maxlen=_SWEEP_STEPS)
        self._steps = self.steps_without_news = 0
        self._early: list[np.ndarray] = []
        self._scale: np.ndarray | float = 1.0
        self._factors: np.ndarray = np.zeros(0, np.uint64)

    @property
    def coarse(self) -> bool:
        """True if observations are rounded, so that one row of the table covers a region."""
        return bool(np.any(self._scale != 1))

    def places(self, x: np.ndarray) -> np.ndarray:
        """Each stream's row of the table, from its flattened observation."""
        if not self._factors.size:
            self._factors = (
                np.random.default_rng(0).integers(2**63, size=(x.shape[1],), dtype=np.uint64) * 2 + 1
            )
        if x.dtype.kind == "f":
            if len(self._early) < _STEPS_TO_SCALE_BY:
                self._early.append(x)
                if len(self._early) == _STEPS_TO_SCALE_BY:
                    seen = np.concatenate(self._early)
                    self._scale = np.where((seen % 1).any(axis=0), _GRAIN * seen.std(axis=0) + 1e-30, 1)
            x = np.rint(np.clip(x / self._scale, -1e15, 1e15))
        return (x.astype(np.int64).view(np.uint64) @ self._factors >> 20) % len(self._tries)

    def best(
        self, rng: np.random.Generator, places: np.ndarray, legal: np.ndarray, favoured: np.ndarray
    ) -> np.ndarray:
        """Among actions that are as good, the `favoured` one."""
        scores = self._staleness[places] + _JITTER * rng.random(legal.shape)
        scores[np.arange(len(places)), favoured] -= _JITTER
        return np.where(legal, scores, np.inf).argmin(axis=1)

    def learn(
        self, s_tm1: np.ndarray, a_tm1: np.ndarray, s_t: np.ndarray, legal_t: np.ndarray, over: np.ndarray
    ) -> None:
        """From one step of some streams. Now and then the latest steps are learnt again, last first."""
        self.steps_without_news = (self.steps_without_news + len(a_tm1)) * bool(
            self._tries[s_tm1, a_tm1].all()
        )
        np.add.at(self._tries, (s_tm1, a_tm1), 1)
        self._recent.append((s_tm1, a_tm1, s_t, legal_t, over))
        self._steps += 1
        for step in reversed(self._recent) if self._steps % _SWEEP_STEPS == 0 else [self._recent[-1]]:
            self._back_up(*step)

    def state(self) -> Arrays:
        rows = np.flatnonzero(self._tries.any(axis=1))
        state: Arrays = {"rows": rows, "tries": self._tries[rows], "staleness": self._staleness[rows]}
        return state | {"scale": np.asarray(self._scale), "early": np.array(self._early)}

    def restore(self, state: Arrays) -> None:
        self._tries[state["rows"]], self._staleness[state["rows"]] = state["tries"], state["staleness"]
        self._scale, self._early = state["scale"], list(state["early"])

    def _back_up(
        self, s_tm1: np.ndarray, a_tm1: np.ndarray, s_t: np.ndarray, legal_t: np.ndarray, over: np.ndarray
    ) -> None:
        at = s_tm1, a_tm1
        later = np.where(over, 1, self._staleness[s_t].min(axis=1, where=legal_t, initial=1))
        target = (1 - _DISCOUNT) * (1 - 1 / np.sqrt(1 + self._tries[at])) + _DISCOUNT * later
        self._staleness[at] += _RATE * (target - self._staleness[at])

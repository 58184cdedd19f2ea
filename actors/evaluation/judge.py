"""Decides how many episodes an evaluation gets, and what they prove."""

import math
from collections.abc import Callable, Generator
from statistics import fmean
from typing import NamedTuple

from raybow.actors.protocol import Played, Verdict
from raybow.common.config import Config

Playing = Generator[None, None, Played]

_LEAST_EPISODES, _LEAST_FOR_THE_TARGET = 8, 32
_LEAST_FOR_A_FIGURE = 300  # Fewer may all miss an outcome that has a chance of 1%.
# Episodes are enough when their standard error is this share of the returns' size, or their steps are up.
_ROUGH, _FINE = 0.02, 0.01
_LOOK_STEPS, _MOST_STEPS, _SHARE_OF_THE_STEPS = 1_500, 20_000, 0.15
# In standard errors. A run makes hundreds of looks, and one lucky score would keep `best` for good.
_DOUBT_OF_A_SCORE, _DOUBT_OF_THE_TARGET, _HOPE = 2.5, 1.645, 2.0


class _Estimate(NamedTuple):
    mean: float
    deviation: float
    episodes: int

    @classmethod
    def of(cls, played: Played, least_deviation: float = 0.0) -> "_Estimate":
        returns = played.returns
        mean = fmean(returns)
        deviation = math.dist(returns, [mean] * len(returns)) / math.sqrt(max(1, len(returns) - 1))
        return cls(mean, max(deviation * (deviation > 1e-12 * abs(mean)), least_deviation), len(returns))

    @property
    def error(self) -> float:
        return self.deviation / math.sqrt(self.episodes)

    def is_within(self, share: float) -> bool:
        return self.error <= share * max(abs(self.mean), self.deviation)


def is_enough(played: Played, env_steps: int) -> bool:
    """For a figure to be quoted, after a run of so many steps."""
    precise = len(played.returns) >= _LEAST_FOR_A_FIGURE and _Estimate.of(played).is_within(_FINE)
    return precise or played.steps >= _most_steps(env_steps)


def _most_steps(env_steps: int) -> float:
    return min(_MOST_STEPS, _SHARE_OF_THE_STEPS * env_steps)


class Judge:
    """A first look picks out challengers. Only fresh episodes make one the best, or let it end the run.

    With `eval.episodes=auto`, a score is a lower bound of the return, so few episodes never set a high bar.
    """

    def __init__(self, config: Config, width: int) -> None:
        self._episodes, self._target = config.eval.episodes, config.stop.target
        self._round = max(_LEAST_EPISODES, width)
        self._deviation = 0.0  # of recent evaluations, since a few episodes may all happen to be alike

    def judge(
        self, play: Callable[[int], Playing], bar: float | None, env_steps: int
    ) -> Generator[None, None, Verdict]:
        """`bar` is the score of the best policy so far."""
        played = yield from self.look(play)
        look, target = _Estimate.of(played), math.inf if self._target is None else self._target
        self._deviation = max(
            look.deviation, 0.5 * self._deviation * (self._deviation > 1e-3 * abs(look.mean))
        )
        # Nothing has been picked by luck if it is the first, or an exact tie.
        if look.mean < target and (bar is None or look.mean < bar or (look.mean, look.error) == (bar, 0)):
            return Verdict(
                played, self._score(played) if bar is None or look.mean == bar else -math.inf, False
            )
        bar = -math.inf if bar is None else bar
        fresh = yield from play(self._round if self._episodes == "auto" else self._episodes)
        while self._episodes == "auto" and self._undecided(fresh, bar, target, _most_steps(env_steps)):
            fresh = fresh.joined((yield from play(self._more(fresh))))
        reached = fmean(fresh.returns) >= target
        return Verdict(fresh, max(self._score(fresh), bar if reached else -math.inf), reached)

    def look(self, play: Callable[[int], Playing]) -> Playing:
        if self._episodes != "auto":
            return (yield from play(self._episodes))
        played = yield from play(self._round)
        while played.steps < _LOOK_STEPS and not _Estimate.of(played).is_within(_ROUGH):
            played = played.joined((yield from play(self._more(played))))
        return played

    def _more(self, played: Played) -> int:
        """Whole rounds, and about an eighth more."""
        return self._round * max(1, len(played.returns) // (8 * self._round))

    def _score(self, played: Played) -> float:
        estimate = _Estimate.of(played, self._deviation)
        return estimate.mean - _DOUBT_OF_A_SCORE * estimate.error * (self._episodes == "auto")

    def _undecided(self, fresh: Played, bar: float, target: float, most_steps: float) -> bool:
        """A challenger that is ahead plays on, since a vague score would let a worse policy pass it."""
        estimate = _Estimate.of(fresh)
        if estimate.mean >= target:
            doubtful = estimate.mean - _DOUBT_OF_THE_TARGET * estimate.error < target
            return estimate.episodes < _LEAST_FOR_THE_TARGET or (doubtful and fresh.steps < _MOST_STEPS)
        estimate = _Estimate.of(fresh, self._deviation)
        if fresh.steps >= most_steps or estimate.is_within(_FINE):
            return False
        # Whether it could pass the bar, were it better than it seems and played to the end.
        last_error = estimate.error * math.sqrt(fresh.steps / most_steps)
        return estimate.mean + _HOPE * estimate.error - _DOUBT_OF_A_SCORE * last_error > bar

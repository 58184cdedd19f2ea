"""Decides how many episodes an evaluation gets, and whether they make a new best or end the run."""

import contextlib
import math
from collections.abc import Generator
from statistics import fmean

from raybow.actors.evaluation.rounds import OutOfTime, Play, Playing, Rounds, exactly
from raybow.actors.evaluation.statistics import ALPHA, Estimate, Range, episodes_to_prove, widened
from raybow.actors.protocol import EvalTerms, Played, Verdict
from raybow.common.config import Config

# With `eval.episodes=auto`, episodes are enough at these standard errors, relative to the returns' size...
_LOOK_ERROR, FINE_ERROR = 0.02, 0.01
# ...or after these steps.
_LOOK_STEPS, _MOST_STEPS, _SHARE_OF_THE_RUNS_STEPS = 1_500, 20_000, 0.15
# A run makes hundreds of evaluations, and one lucky score would keep `best` for good.
_Z_OF_A_SCORE = 2.5
_Z_OF_FUTILITY = 2.0
# Training may not have met a failure yet. So the target takes 64 episodes, and more if they are short.
_TARGET_EPISODES, _TARGET_SHORT_EPISODES, _TARGET_STEPS = 64, 1_000, 3_000
# A test of the target is given up if it needs more further steps than this, and than the run has made.
_TARGET_PATIENCE_STEPS, _FLAWLESS_PATIENCE_FACTOR = 50_000, 10
# No sample can show that a mean is the highest return there is. Such a target is tested this much lower.
_CEILING_TOLERANCE = 0.01


def step_budget(env_steps: int) -> float:
    """The steps that scoring one policy precisely may take, in a run of `env_steps` so far."""
    return min(_MOST_STEPS, _SHARE_OF_THE_RUNS_STEPS * env_steps)


def penalised(played: Played, seen: Range) -> list[float]:
    """The returns, with each failed episode as worse than any that the run has seen.

    A crash that ends a costly episode early has a high return, so it is the highest ones that are replaced.
    """
    if not played.faults:
        return played.returns
    low, high = widened(seen, played.returns) or (0, 0)
    worst = low - 0.01 * (high - low or abs(low) or 1)
    return sorted(played.returns)[: -played.faults] + [worst] * played.faults


class Judge:
    """A first look picks out challengers. Only fresh episodes make one the best, or let it end the run.

    With `eval.episodes=auto`, a score is a lower bound of the return, so few episodes never set a high bar.
    The last weights have learnt the most. So where luck could explain the difference, they win: their mean
    only has to reach that bound.
    """

    def __init__(self, config: Config, rounds: Rounds) -> None:
        self._count = None if config.eval.episodes == "auto" else config.eval.episodes
        self._target, self._rounds = config.stop.target, rounds
        self._deviation = 0.0  # of recent evaluations, since a few episodes may all happen to be alike

    def look(self, play: Play, time_share: float = 1.0) -> Playing:
        def enough(played: Played) -> bool:
            return played.steps >= _LOOK_STEPS or Estimate.of(played.returns).is_within(_LOOK_ERROR)

        wanted = exactly(self._count) if self._count else self._rounds.until(enough)
        return self._rounds.play(play, wanted, time_share)

    def judge(self, play: Play, terms: EvalTerms) -> Generator[None, None, Verdict]:
        played = yield from self.look(play, time_share=0.5)
        terms = terms._replace(seen=widened(terms.seen, played.returns))
        look, bar = Estimate.of(penalised(played, terms.seen)), terms.bar
        fading = 0.5 * self._deviation * (self._deviation > 1e-3 * abs(look.mean))
        self._deviation = max(look.deviation, fading)
        testing = terms.target_tests is not None and self._target is not None and look.mean >= self._target
        favoured = terms.last and self._count is None
        doubt = _Z_OF_FUTILITY * look.standard_error * favoured
        if not testing and bar is not None and look.mean + doubt < bar:
            return Verdict(played, -math.inf)
        # Nothing has been picked by luck if it is the first, or an exact tie.
        if not testing and (bar is None or (look.mean, look.deviation) == (bar, 0)):
            return Verdict(played, self._score(played, terms))

        def enough(fresh: Played) -> bool:
            if testing and self._reaches_target(fresh, terms) is None:
                return False
            return self._count is not None or self._is_settled(fresh, terms)

        with contextlib.suppress(OutOfTime):  # Then the look is all there is.
            played = yield from self._rounds.play(play, self._rounds.until(enough, self._count))
        score, reached = self._score(played, terms), testing and bool(self._reaches_target(played, terms))
        if bar is not None and (reached or (favoured and fmean(penalised(played, terms.seen)) >= bar)):
            score = max(score, bar)
        return Verdict(played, score, reached, testing)

    def _score(self, played: Played, terms: EvalTerms) -> float:
        if played.faults == len(played.returns):
            return -math.inf
        estimate = Estimate.of(penalised(played, terms.seen), self._deviation)
        return estimate.mean - _Z_OF_A_SCORE * estimate.standard_error * (self._count is None)

    def _is_settled(self, fresh: Played, terms: EvalTerms) -> bool:
        """A challenger that is ahead plays on, since a vague score would let a worse policy pass it."""
        estimate = Estimate.of(penalised(fresh, terms.seen), self._deviation)
        budget, error = step_budget(terms.env_steps), estimate.standard_error
        if fresh.steps >= budget or estimate.is_within(FINE_ERROR) or terms.bar is None:
            return True
        # Its score if it were better than it seems, and played to the end of the budget.
        margin = 0 if terms.last else _Z_OF_A_SCORE * math.sqrt(fresh.steps / budget)
        return estimate.mean + error * (_Z_OF_FUTILITY - margin) <= terms.bar

    def _reaches_target(self, fresh: Played, terms: EvalTerms) -> bool | None:
        """`None` asks for more episodes.

        The run's k-th test has the level alpha / (k (k + 1)), so all of them together stay below alpha.
        """
        assert self._target is not None and terms.target_tests is not None and terms.seen is not None
        returns, target, k = penalised(fresh, terms.seen), self._target, terms.target_tests + 1
        count, lowest = len(returns), min(terms.seen[0], *returns)
        if fresh.faults == count or math.fsum(returns) < math.fsum([target] * count):
            return False
        tolerance = _CEILING_TOLERANCE * (abs(target) or -lowest)
        level = target - tolerance * (max(returns) < target + tolerance / 10)
        needed = episodes_to_prove(returns, level, lowest, ALPHA / (k * (k + 1)))
        patience = max(_TARGET_PATIENCE_STEPS, terms.env_steps)
        patience *= _FLAWLESS_PATIENCE_FACTOR if min(returns) >= target else 1
        if (needed / count - 1) * fresh.steps > patience:
            return False
        least = _TARGET_EPISODES if fresh.steps >= _TARGET_STEPS else _TARGET_SHORT_EPISODES
        return count >= max(needed, least) or None

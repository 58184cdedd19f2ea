"""The evaluator: plays whole episodes with one version of the weights, without noise."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Generator
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from raybow.actors.evaluation import conclusion
from raybow.actors.evaluation.called import CalledEpisodes
from raybow.actors.evaluation.departures import Watched
from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.judge import Judge
from raybow.actors.evaluation.rounds import LEAST_ROUND, OutOfTime, Playing, Rounds, Wanted, exactly
from raybow.actors.policies import Policy
from raybow.actors.protocol import ORDER_SECONDS, Conclusion, EvalReport, EvalTerms, Evaluation, Played
from raybow.common.config import Config
from raybow.common.messages import SharedWeights, Weights, WorkerLost
from raybow.common.remote import Remote

Result = TypeVar("Result")


class Evaluator:
    def __init__(
        self,
        config: Config,
        episodes: Episodes | CalledEpisodes,
        baseline: Policy | None = None,
        in_training: Callable[[], Episodes] | None = None,
    ) -> None:
        """If `episodes` are on held-out instances, `in_training` gives some on the training's own."""
        self._config, self._episodes = config, episodes
        self._baseline, self._in_training = baseline, in_training
        self._baseline_return: float | None = None
        self._rounds = Rounds(max(LEAST_ROUND, episodes.envs.size), len(episodes.sides))
        self._judge = Judge(config, self._rounds)
        self._errors: list[str] = []  # that have not been reported yet
        self._playing: Generator[None, None, Evaluation | Conclusion]

    def connect(self, host: Remote[Any]) -> None:
        """To the first actor, which plays the episodes of simulators that call in."""
        if isinstance(self._episodes, CalledEpisodes):
            self._episodes.host = host

    def begin(self, weights: SharedWeights, terms: EvalTerms, *rivals: SharedWeights) -> EvalReport | None:
        """Starts an evaluation, in the place of any other. `None`: the weights died with their learner."""
        try:
            self._playing = self._evaluate(weights.fetch(), terms, [rival.fetch() for rival in rivals])
        except WorkerLost:
            return None
        return self.go_on()

    def conclude(self, weights: SharedWeights, terms: EvalTerms) -> EvalReport | None:
        """Starts the last figure. Called once, when the run ends."""
        self._playing = self._conclude(weights.fetch(), terms)
        return self.go_on()

    def go_on(self) -> EvalReport:
        deadline, result, out_of_time = time.monotonic() + ORDER_SECONDS, None, False
        try:
            while time.monotonic() < deadline:
                next(self._playing)
        except StopIteration as end:
            result = end.value
        except OutOfTime:
            out_of_time = True
        errors, self._errors = self._errors, []
        return EvalReport(
            evaluation=result if isinstance(result, Evaluation) else None,
            faults=errors,
            conclusion=result if isinstance(result, Conclusion) else None,
            episodes=self._rounds.episodes,
            out_of_time=out_of_time,
        )

    def score(self, episodes: int, seed: int, purpose: str) -> tuple[Played, Played | None]:
        """The network's present weights and the baseline, in environments made with that purpose's seeds."""
        return to_the_end(self._score(seed, purpose, exactly(episodes), self._baseline))

    def close(self) -> None:
        self._episodes.envs.close()

    def _play(self, count: int, **who: Any) -> Playing:
        self._errors += self._episodes.envs.take_faults()  # of a round that was given up
        played = yield from self._episodes.play(count, **who)
        errors = self._episodes.envs.take_faults()
        self._errors += errors
        return played._replace(errors=tuple(errors))

    def _evaluate(
        self, weights: Weights, terms: EvalTerms, rivals: list[Weights]
    ) -> Generator[None, None, Evaluation]:
        self._rounds.start(terms.seconds)
        self._episodes.network.load(weights.arrays)
        play, started = partial(self._play), time.monotonic()
        if self._episodes.among_rivals:
            # The league says which is best, so no policy is a challenger.
            play, terms = partial(play, rivals=rivals), terms._replace(bar=math.inf)
        if self._baseline is not None and self._baseline_return is None and terms.seconds == math.inf:
            played = yield from self._judge.look(partial(self._play, player=self._baseline))
            self._baseline_return = fmean(played.returns)
        verdict = yield from self._judge.judge(play, terms)
        return Evaluation(weights, verdict, self._baseline_return, time.monotonic() - started)

    def _conclude(self, weights: Weights, terms: EvalTerms) -> Generator[None, None, Conclusion]:
        self._rounds.start(terms.seconds)
        self._episodes.network.load(weights.arrays)
        count, seed = self._config.eval.episodes, self._config.seed
        wanted = conclusion.precisely(self._rounds, terms.env_steps) if count == "auto" else exactly(count)
        purpose, in_training = f"conclusion at step {terms.env_steps}", None
        parts = 1 + (self._baseline is not None) + (self._in_training is not None)
        watched = None
        if self._baseline and isinstance(self._episodes, Episodes) and len(self._episodes.sides) == 1:
            watched = Watched(self._baseline, self._episodes.network, self._episodes.envs.spec)
        played, theirs = yield from self._score(
            seed, purpose, wanted, watched or self._baseline, time_share=1 / parts
        )
        if self._in_training is not None:
            self.close()  # A simulator may allow only so many instances.
            self._episodes = self._in_training()
            with contextlib.suppress(OutOfTime):
                again, _ = yield from self._score(seed, purpose, exactly(len(played.returns)), None)
                in_training = conclusion.figure(again, terms.seen_in_training)
        paired = not self._config.env.calls_in
        baseline = conclusion.compared(played.returns, theirs, terms.seen, paired=paired) if theirs else None
        if baseline and watched:
            baseline = dataclasses.replace(baseline, departures=watched.summary())
        return Conclusion(conclusion.figure(played, terms.seen), baseline, in_training)

    def _score(
        self, seed: int, purpose: str, wanted: Wanted, baseline: Policy | None, time_share: float = 1.0
    ) -> Generator[None, None, tuple[Played, Played | None]]:
        """The episodes of the network, and those of the baseline if there is one and the time allows."""

        def seeded(player: Policy | None) -> conclusion.SeededPlay:
            self._episodes.rewind()
            play, envs = partial(self._play, player=player), self._episodes.envs
            return conclusion.SeededPlay(play, envs, seed, purpose, paired=baseline is not None)

        own = seeded(None)
        played = yield from self._rounds.play(own, wanted, time_share)
        if baseline is not None:
            with contextlib.suppress(OutOfTime):
                theirs = self._rounds.play(seeded(baseline), own.same_counts(), time_share=None)
                return played, (yield from theirs)
        return played, None


def to_the_end(playing: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(playing)
    except StopIteration as end:
        return end.value

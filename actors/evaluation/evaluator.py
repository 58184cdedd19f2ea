"""The evaluator: plays whole episodes with one version of the weights, without noise."""

import contextlib
import math
import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from raybow.actors.evaluation import conclusion
from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.judge import Judge
from raybow.actors.evaluation.rounds import OutOfTime, Playing, Rounds, Wanted, exactly
from raybow.actors.players import Players
from raybow.actors.protocol import (
    ORDER_SECONDS,
    Conclusion,
    EvalReport,
    EvalTerms,
    Evaluation,
    Played,
)
from raybow.actors.sources.envs.protocol import BatchedEnv
from raybow.actors.sources.games.batch import GameList
from raybow.actors.sources.games.matches import Matches
from raybow.actors.sources.games.players import Player
from raybow.common.config import Config
from raybow.common.messages import SharedWeights, Weights, WorkerLost
from raybow.common.networks.network import Network

Result = TypeVar("Result")

_LEAST_ROUND = 8


class Evaluator:
    def __init__(
        self,
        config: Config,
        envs: BatchedEnv,
        network: Network,
        opponents: Sequence[Player] = (),
        baseline: Players | None = None,
        training_envs: Callable[[], BatchedEnv] | None = None,
    ) -> None:
        """`training_envs` makes those, if `envs` are held out."""
        self._config, self._envs, self._network = config, envs, network
        self._baseline, self._training_envs = baseline, training_envs
        self._baseline_return: float | None = None
        self._game = (
            Matches(config, envs, network, opponents)
            if isinstance(envs, GameList)
            else Episodes(config, envs, network)
        )
        self._rounds = Rounds(
            max(_LEAST_ROUND, envs.size), len(envs.spec.game.seats) if envs.spec.game else 1
        )
        self._judge = Judge(config, self._rounds)
        self._errors: list[str] = []  # that have not been reported yet
        self._playing: Generator[None, None, Evaluation | Conclusion]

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
        deadline, started = time.monotonic() + ORDER_SECONDS, time.process_time()
        result, out_of_time = None, False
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
            processor_seconds=time.process_time() - started,
            conclusion=result if isinstance(result, Conclusion) else None,
            episodes=self._rounds.episodes,
            out_of_time=out_of_time,
        )

    def score(self, episodes: int, seed: int, purpose: str) -> tuple[Played, Played | None]:
        """The network's present weights and the baseline, in environments made with that purpose's seeds."""
        return _to_the_end(self._score(seed, purpose, exactly(episodes), self._baseline))

    def close(self) -> None:
        self._envs.close()

    def _play(self, count: int, **who: Any) -> Playing:
        self._errors += self._envs.take_faults()  # of a round that was given up
        played = yield from self._game.play(count, **who)
        errors = self._envs.take_faults()
        self._errors += errors
        return played._replace(errors=tuple(errors))

    def _evaluate(
        self, weights: Weights, terms: EvalTerms, rivals: list[Weights]
    ) -> Generator[None, None, Evaluation]:
        self._rounds.start(terms.seconds)
        self._network.saver.from_arrays(None, weights.arrays)
        play, started = partial(self._play), time.monotonic()
        if isinstance(self._game, Matches) and self._config.game.kind != "team":
            # The league says which is best, so no policy is a challenger.
            play, terms = partial(play, rivals=rivals), terms._replace(bar=math.inf)
        if self._baseline is not None and self._baseline_return is None and terms.seconds == math.inf:
            played = yield from self._judge.look(partial(self._play, players=self._baseline))
            self._baseline_return = fmean(played.returns)
        verdict = yield from self._judge.judge(play, terms)
        return Evaluation(weights, verdict, self._baseline_return, time.monotonic() - started)

    def _conclude(self, weights: Weights, terms: EvalTerms) -> Generator[None, None, Conclusion]:
        self._rounds.start(terms.seconds)
        self._network.saver.from_arrays(None, weights.arrays)
        count, seed = self._config.eval.episodes, self._config.seed
        wanted = conclusion.precisely(self._rounds, terms.env_steps) if count == "auto" else exactly(count)
        purpose, in_training = f"conclusion at step {terms.env_steps}", None
        sides = 1 + (self._baseline is not None) + (self._training_envs is not None)
        played, theirs = yield from self._score(seed, purpose, wanted, self._baseline, time_share=1 / sides)
        if self._training_envs is not None and isinstance(self._game, Episodes):
            self._envs.close()  # A simulator may allow only so many instances.
            self._envs = self._training_envs()
            self._game = Episodes(self._config, self._envs, self._network)
            with contextlib.suppress(OutOfTime):
                again, _ = yield from self._score(seed, purpose, exactly(len(played.returns)), None)
                in_training = conclusion.figure(again, terms.seen_in_training)
        baseline = conclusion.compared(played.returns, theirs, terms.seen) if theirs else None
        return Conclusion(conclusion.figure(played, terms.seen), baseline, in_training)

    def _score(
        self, seed: int, purpose: str, wanted: Wanted, baseline: Players | None, time_share: float = 1.0
    ) -> Generator[None, None, tuple[Played, Played | None]]:
        """The episodes of the network, and those of the baseline if there is one and the time allows."""
        if isinstance(self._game, Matches):
            return (yield from self._rounds.play(self._play, wanted)), None
        side = partial(
            conclusion.SeededPlay, envs=self._envs, seed=seed, purpose=purpose, paired=bool(baseline)
        )
        own = side(self._play)
        played = yield from self._rounds.play(own, wanted, time_share)
        if baseline is not None:
            with contextlib.suppress(OutOfTime):
                theirs = side(partial(self._play, players=baseline))
                return played, (yield from self._rounds.play(theirs, own.same_counts(), time_share=None))
        return played, None


def _to_the_end(playing: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(playing)
    except StopIteration as end:
        return end.value

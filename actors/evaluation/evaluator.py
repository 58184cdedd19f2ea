"""The evaluator: plays whole episodes with one version of the weights, without noise."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from raybow.actors.evaluation import conclusion
from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.judge import Judge
from raybow.actors.evaluation.statistics import Baseline
from raybow.actors.players import Players
from raybow.actors.protocol import ORDER_SECONDS, Conclusion, EvalReport, Evaluation, Played
from raybow.actors.sources.envs.protocol import BatchedEnv
from raybow.actors.sources.games.batch import GameList
from raybow.actors.sources.games.matches import Matches
from raybow.actors.sources.games.players import Player
from raybow.common.config import Config
from raybow.common.messages import SharedWeights, Weights, WorkerLost
from raybow.common.networks.network import Network

Result = TypeVar("Result")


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
        self._judge = Judge(config, envs.size)
        self._playing: Generator[None, None, Evaluation | Conclusion]

    def begin(
        self, weights: SharedWeights, bar: float | None, env_steps: int, *rivals: SharedWeights
    ) -> EvalReport | None:
        """Starts an evaluation. Returns `None` if the weights died with their learner."""
        try:
            self._playing = self._evaluate(
                weights.fetch(), bar, env_steps, [rival.fetch() for rival in rivals]
            )
        except WorkerLost:
            return None
        return self.go_on()

    def conclude(self, weights: SharedWeights, env_steps: int) -> EvalReport | None:
        """The last that it is asked."""
        self._playing = self._conclude(weights.fetch(), env_steps)
        return self.go_on()

    def go_on(self) -> EvalReport:
        deadline, started, result = time.monotonic() + ORDER_SECONDS, time.process_time(), None
        try:
            while time.monotonic() < deadline:
                next(self._playing)
        except StopIteration as end:
            result = end.value
        evaluation, concluded = (None, result) if isinstance(result, Conclusion) else (result, None)
        return EvalReport(evaluation, self._envs.take_faults(), time.process_time() - started, concluded)

    def score(self, episodes: int, seed: int, purpose: str) -> tuple[Played, Baseline | None]:
        """The weights that the network has now, in environments that were made with that purpose's seeds."""
        return _to_the_end(self._score(seed, purpose, conclusion.exactly(episodes)))

    def close(self) -> None:
        self._envs.close()

    def _evaluate(
        self, weights: Weights, bar: float | None, env_steps: int, rivals: list[Weights]
    ) -> Generator[None, None, Evaluation]:
        self._network.saver.from_arrays(None, weights.arrays)
        play: Any = self._game.play
        if (
            isinstance(self._game, Matches) and self._config.game.kind != "team"
        ):  # The league says which is best.
            play, bar = partial(play, rivals=rivals), math.inf
        if self._baseline is not None and self._baseline_return is None:
            self._baseline_return = fmean(
                (yield from self._judge.look(partial(play, players=self._baseline))).returns
            )
        return Evaluation(
            weights, (yield from self._judge.judge(play, bar, env_steps)), self._baseline_return
        )

    def _conclude(self, weights: Weights, env_steps: int) -> Generator[None, None, Conclusion]:
        self._network.saver.from_arrays(None, weights.arrays)
        count, seed = self._config.eval.episodes, self._config.seed
        wanted = conclusion.precisely(env_steps) if count == "auto" else conclusion.exactly(count)
        purpose = f"conclusion at step {env_steps}"
        played, baseline = yield from self._score(seed, purpose, wanted)
        if self._training_envs is None or isinstance(self._game, Matches):
            return Conclusion(played.figure, baseline, None)
        self._envs.close()  # A simulator may allow only so many instances.
        self._envs = self._training_envs()
        episodes, as_many = (
            Episodes(self._config, self._envs, self._network),
            conclusion.exactly(len(played.returns)),
        )
        seen, _ = yield from conclusion.score(episodes, None, seed, purpose, as_many)
        return Conclusion(played.figure, baseline, seen.figure)

    def _score(
        self, seed: int, purpose: str, wanted: conclusion.Wanted
    ) -> Generator[None, None, tuple[Played, Baseline | None]]:
        if isinstance(self._game, Episodes):
            return (yield from conclusion.score(self._game, self._baseline, seed, purpose, wanted))
        count = wanted(None)
        return (
            yield from self._game.play(int(count)) if count < math.inf else self._judge.look(self._game.play)
        ), None


def _to_the_end(playing: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(playing)
    except StopIteration as end:
        return end.value

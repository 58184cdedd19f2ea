"""The evaluator: plays whole episodes with one version of the weights, without noise."""

import math
import time
from collections.abc import Generator, Sequence
from functools import partial

from raybow.actors.envs.protocol import BatchedEnv
from raybow.actors.episodes import Episodes
from raybow.actors.games.batch import GameList
from raybow.actors.games.matches import Matches
from raybow.actors.games.players import Player
from raybow.actors.judge import Judge
from raybow.actors.protocol import ORDER_SECONDS, EvalReport, Evaluation, Played
from raybow.common.config import Config
from raybow.common.messages import SharedWeights, Weights, WorkerLost
from raybow.common.networks.network import Network


class Evaluator:
    def __init__(
        self, config: Config, envs: BatchedEnv, network: Network, opponents: Sequence[Player]
    ) -> None:
        self._envs = envs
        self._network = network
        self._game = (
            Matches(config, envs, network, opponents)
            if isinstance(envs, GameList)
            else Episodes(config, envs, network)
        )
        self._judge, self._among_rivals = (
            Judge(config, envs.size),
            isinstance(envs, GameList) and config.game.kind != "team",
        )
        self._playing: Generator[None, None, Evaluation]

    def begin(self, weights: SharedWeights, bar: float | None, *rivals: SharedWeights) -> EvalReport | None:
        """Starts an evaluation. Returns `None` if the weights died with their learner."""
        try:
            self._playing = self._evaluate(weights.fetch(), bar, [rival.fetch() for rival in rivals])
        except WorkerLost:
            return None
        return self.go_on()

    def go_on(self) -> EvalReport:
        deadline, started, evaluation = time.monotonic() + ORDER_SECONDS, time.process_time(), None
        try:
            while time.monotonic() < deadline:
                next(self._playing)
        except StopIteration as end:
            evaluation = end.value
        return EvalReport(evaluation, self._envs.take_faults(), time.process_time() - started)

    def play_to_the_end(self) -> Played:
        """Evaluates the weights that the network has now."""
        playing = self._judge.look(self._game.play)
        try:
            while True:
                next(playing)
        except StopIteration as end:
            return end.value

    def close(self) -> None:
        self._envs.close()

    def _evaluate(
        self, weights: Weights, bar: float | None, rivals: list[Weights]
    ) -> Generator[None, None, Evaluation]:
        self._network.saver.from_arrays(None, weights.arrays)
        if isinstance(self._game, Matches) and self._among_rivals:  # The league says which is best.
            return Evaluation(
                weights, (yield from self._judge.judge(partial(self._game.play, rivals=rivals), math.inf))
            )
        return Evaluation(weights, (yield from self._judge.judge(self._game.play, bar)))

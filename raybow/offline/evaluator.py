"""The evaluator of a run without a simulator: it plays in a model of the log."""

import time
from collections.abc import Generator
from statistics import fmean

from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.evaluator import Evaluator
from raybow.actors.policies.network import NetworkPolicy
from raybow.actors.protocol import Conclusion, EvalTerms, Evaluation, Verdict
from raybow.actors.sources.lockstep import Lockstep
from raybow.actors.sources.logs.log import Log
from raybow.common.config import Config
from raybow.common.messages import Weights
from raybow.common.networks.network import Network
from raybow.common.utils import seeding
from raybow.offline.dynamics import Dynamics
from raybow.offline.estimate import LogEstimate, estimate, stakes
from raybow.offline.model import Model


class LogEvaluator(Evaluator):
    """Some held-out episodes choose the best policy, and others give the last figure."""

    def __init__(self, config: Config, log: Log, network: Network, seed: int) -> None:
        self._log, self._rng = log, seeding.generator(seed, "model of the log")
        self._remembers = network.architecture.remembers
        limit = None if config.eval.max_episode_steps == "auto" else config.eval.max_episode_steps
        self._model = Model(log, Dynamics(log, log.split.learnt, self._rng), limit, self._rng)
        self._model.use(log.split.choosing, averaged=True)
        source, unlimited = Lockstep(self._model), config.changed({"eval.max_episode_steps": 2**62})
        self._in_the_model = Episodes(unlimited, source, NetworkPolicy(network, source), None)
        super().__init__(config, self._in_the_model)

    def estimate(self) -> Generator[None, None, LogEstimate]:
        """Of the network's present weights."""
        log, model, episodes = self._log, self._model, self._in_the_model
        return estimate(log, log.split.judging, model, episodes, remembers=self._remembers, rng=self._rng)

    def _evaluate(
        self, weights: Weights, terms: EvalTerms, rivals: list[Weights]
    ) -> Generator[None, None, Evaluation]:
        """More episodes would only repeat the same held-out rows, so no challenger plays again."""
        self._rounds.start(terms.seconds)
        self._episodes.network.load(weights.arrays)
        self._model.count_anew()
        started = time.monotonic()
        played = yield from self._judge.look(self._play)
        doubt = (1 - self._model.seen_steps / self._model.steps) * stakes(self._log.episodes.returns)
        return Evaluation(
            weights, Verdict(played, fmean(played.returns) - doubt), None, time.monotonic() - started
        )

    def _conclude(self, weights: Weights, terms: EvalTerms) -> Generator[None, None, Conclusion]:
        self._episodes.network.load(weights.arrays)
        return Conclusion((yield from self.estimate()))

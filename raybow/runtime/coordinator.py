"""Sends flow control's orders to the workers, and brings the answers back to it and to the metrics."""

import math
from concurrent.futures import Future
from functools import partial
from statistics import fmean

from raybow.actors.inference.protocol import InferenceRole
from raybow.actors.protocol import ActorRole, ActReport, EvalReport, EvalTerms, Evaluation, EvaluatorRole
from raybow.common.utils.memory import size_text
from raybow.learner.protocol import LearnerRole, LearnReport
from raybow.replay.protocol import ShardRole, ShardStats
from raybow.runtime.checkpointer import Checkpointer
from raybow.runtime.corrections import Corrections
from raybow.runtime.flow.control import Act, FlowControl, Learn, Order
from raybow.runtime.flow.evaluations import Evaluate
from raybow.runtime.flow.inference import Follow
from raybow.runtime.league import League
from raybow.runtime.status.metrics import MetricsRecorder
from raybow.runtime.supervision.supervisor import Supervisor
from raybow.runtime.supervision.worker import Worker


class Coordinator:
    """Orders and counts pass through here. Experience and weights do not."""

    def __init__(
        self,
        flow: FlowControl,
        supervisor: Supervisor,
        metrics: MetricsRecorder,
        checkpointer: Checkpointer,
        league: League | None,
        corrections: Corrections | None,
    ) -> None:
        self._league, self._corrections = league, corrections
        flow.evaluations.bar = checkpointer.score_to_beat
        flow.past = league.past if league else ()
        self._flow = flow
        self._supervisor = supervisor
        self._metrics = metrics
        self._checkpointer = checkpointer

    def dispatch(self, *, train: bool, only_one: bool) -> None:
        """Gives out the orders that are allowed. With `only_one` at a time, the counts alone choose it."""
        if self._flow.evaluations.at_rest:
            self._supervisor.evaluator.failures = []  # It is in no crash loop.
        while (order := self._flow.next_order(train=train)) is not None:
            self._send(order)
            if only_one:
                return

    def evaluate_last_weights(self) -> None:
        """Call until that evaluation is done: it asks again if a worker's death got in the way."""
        flow, learner = self._flow, self._supervisor.learner
        if flow.idle and not flow.evaluations.last_is_under_way and learner.ready and not learner.calls:
            self._supervisor.call(learner, LearnerRole.policy_weights, then=flow.last_weights)

    def poll_shards(self) -> None:
        for shard in self._supervisor.shards.values():
            if shard.ready and not shard.calls:
                self._supervisor.call(shard, ShardRole.stats, then=partial(self._got_stats, shard))

    def _send(self, order: Order) -> None:
        supervisor = self._supervisor
        if isinstance(order, Act):
            actor = supervisor.actors[order.actor]
            supervisor.call(actor, ActorRole.act, order.order, then=partial(self._acted, actor, order))
        elif isinstance(order, Learn):
            supervisor.call(supervisor.learner, LearnerRole.learn, order.progress, then=self._learned)
        elif isinstance(order, Follow):
            supervisor.call(supervisor.inference, InferenceRole.follow, *order, then=self._followed)
        else:
            evaluate = partial(supervisor.call, supervisor.evaluator, then=partial(self._evaluated, order))
            if order.begun:
                evaluate(EvaluatorRole.go_on)
            elif order.kind == "last figure":
                evaluate(EvaluatorRole.conclude, order.weights, self._terms(order))
            else:
                rivals = self._league.rivals if self._league and order.kind != "stored best" else []
                evaluate(EvaluatorRole.begin, order.weights, self._terms(order), *rivals)

    def _terms(self, order: Evaluate) -> EvalTerms:
        counters, evaluations = self._metrics.counters, self._flow.evaluations
        return EvalTerms(
            env_steps=order.env_steps,
            # With no bar to pass, the stored best is scored as precisely as a challenger that wins.
            bar=-math.inf if order.kind == "stored best" else evaluations.bar,
            seen=self._metrics.returns_seen,
            seen_in_training=counters.train_range,
            target_tests=counters.target_tests if order.kind == "periodic" else None,
            seconds=evaluations.seconds,
            last=order.kind == "last evaluation",
        )

    def _acted(self, actor: Worker[ActorRole], order: Act, report: ActReport) -> None:
        flow, warming_up = self._flow, self._flow.limiter.missing
        flow.acted(order, report)
        actor.facts["weights_version"] = report.weights_version
        actor.count_order()
        self._metrics.acted(report, len(flow.actors.states), flow.updates)
        self._metrics.faulted(actor, report.faults)
        if self._corrections:
            self._corrections.note(report.seat_returns)
        if warming_up and not flow.limiter.missing:
            self._metrics.report_training("warmup")

    def _followed(self, has_weights: bool) -> None:
        self._flow.followed(has_weights)
        self._supervisor.inference.count_order()

    def _learned(self, report: LearnReport | None) -> None:
        self._flow.learned(report)
        if report is not None:
            self._metrics.learned(report)

    def _evaluated(self, order: Evaluate, report: EvalReport | None) -> None:
        self._flow.evaluations.answered(report)
        if report is None:
            return
        evaluator = self._supervisor.evaluator
        self._metrics.faulted(evaluator, report.faults)
        if report.conclusion is not None:
            self._metrics.concluded(report.conclusion)
        if report.evaluation is not None:
            evaluator.failures = []
            keep = self._judged_again if order.kind == "stored best" else partial(self._judged, order)
            self._supervisor.expect(None, keep(report.evaluation))

    def _judged(self, order: Evaluate, evaluation: Evaluation) -> Future[None]:
        standing = None
        if self._league:
            standing = self._league.admit(evaluation, crowned=self._flow.evaluations.target_reached)
            self._flow.past = self._league.past
        mean = self._metrics.evaluated(evaluation, order.env_steps, standing and standing.rating)
        return self._checkpointer.keep_policy(evaluation.weights, mean, standing, evaluation.verdict.score)

    def _judged_again(self, evaluation: Evaluation) -> Future[None]:
        mean = fmean(evaluation.played.returns)
        self._metrics.judged_again(evaluation.played)
        if self._league:
            self._league.rescore_best(mean)
        return self._checkpointer.rescore_best(mean, evaluation.verdict.score)

    def _got_stats(self, shard: Worker[ShardRole], stats: ShardStats) -> None:
        busy = stats.busy_seconds - shard.facts["busy_seconds"]
        self._metrics.load.worked("replay", busy / len(self._supervisor.shards))
        if stats.short_of_memory and not shard.facts["short_of_memory"]:
            self._metrics.tell(
                f"Warning: the memory of {shard}'s machine is nearly full, so it stays at "
                f"{size_text(stats.bytes)} and about {stats.size:,} transitions, fewer than its share of "
                "replay.capacity. Older ones are dropped."
            )
        shard.facts |= stats._asdict()
        shard.count_order()

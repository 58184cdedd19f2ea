"""Which weights the evaluator plays next, and what its results mean for the run."""

import math
from typing import Literal, NamedTuple

from raybow.actors.protocol import EvalReport
from raybow.common.messages import SharedWeights

# What the evaluator may spend before the others have worked: its share of the run's start.
_FIRST_ALLOWANCE_SECONDS = 1.0
# With a `time_share`, evaluations are at least this share of the run's steps apart. The gap is larger at
# first, which saves time up for the longer episodes of a policy that is nearly there.
_LEAST_GAP, _EARLY_GAP, _EARLY_GAP_STEPS = 0.01, 0.15, 3_000

Kind = Literal["periodic", "stored best", "last evaluation", "last figure"]


class Evaluate(NamedTuple):
    weights: SharedWeights
    env_steps: int  # of the run, when the weights were handed over
    kind: Kind
    begun: bool = False  # so that the evaluator only has to go on


class Evaluations:
    """Of the weights that are handed over during an evaluation, only the newest are played.

    With a `time_share`, none are played while the evaluator has had more than that of all the work's seconds.
    A resumed run's stored best policy is played before any others.
    """

    def __init__(self, time_share: float | None = None, first_seconds: float = 0.0) -> None:
        """The first evaluation waits until the share covers `first_seconds`."""
        self.bar: float | None = None
        """The score of the best policy so far."""
        self.seconds = math.inf
        """The time limit of each order from here on."""
        self.latest_seconds = math.inf
        """How long the latest evaluation took."""
        self.target_reached = False
        self.last_is_done = self.concluded = self._concluding = False
        self._time_share, self._due_at = time_share, 0.0
        self._allowance = _FIRST_ALLOWANCE_SECONDS - first_seconds
        self._stored_best: Evaluate | None = None
        self._queued: Evaluate | None = None
        self._playing: Evaluate | None = None
        self._evaluator_is_free = self._abandon = False
        self._episodes = 0

    @property
    def at_rest(self) -> bool:
        return self._evaluator_is_free and not (self._playing or self._queued or self._stored_best)

    @property
    def has_backlog(self) -> bool:
        return self._is_due(self._queued)

    @property
    def last_is_under_way(self) -> bool:
        return any(order and order.kind.startswith("last") for order in (self._queued, self._playing))

    @property
    def progress(self) -> str:
        """Describes the last evaluation's progress, while `last_is_under_way`."""
        kind = "last figure" if self._concluding else "last evaluation"
        return f"the {kind}: {self._episodes:,} episodes so far"

    def judge_again(self, best: SharedWeights, env_steps: int) -> None:
        self._stored_best = Evaluate(best, env_steps, "stored best")

    def hand_over(self, weights: SharedWeights, env_steps: int, *, last: bool = False) -> None:
        if not self._concluding:
            self._queued = Evaluate(weights, env_steps, "last evaluation" if last else "periodic")

    def hurry(self, seconds: float) -> None:
        """Gives up the evaluation that is under way. Those that are left have this long together."""
        self._abandon, self.seconds = True, seconds / (2 if self._stored_best else 1)
        self._queued = None

    def conclude(self, weights: SharedWeights, env_steps: int, seconds: float = math.inf) -> None:
        self._queued, self._concluding = Evaluate(weights, env_steps, "last figure"), True
        self.seconds = seconds

    def others_worked(self, seconds: float) -> None:
        """Credits the evaluator for the others' processor time. Wall time would mislead on a busy machine."""
        if self._time_share is not None:
            self._allowance += seconds * self._time_share / (1 - self._time_share)

    def evaluator_ready(self) -> None:
        self._evaluator_is_free = True

    def evaluator_lost(self) -> None:
        if self._playing is not self._stored_best:
            self._queued = self._queued or self._playing
        self._playing, self._evaluator_is_free = None, False

    def answered(self, report: EvalReport | None) -> None:
        """No report means that the weights have died with their learner."""
        order, self._evaluator_is_free = self._playing, True
        if report is not None and order is not None:
            self._allowance -= report.processor_seconds
            self._episodes = report.episodes
            if not (report.evaluation or report.conclusion or report.out_of_time):
                return
            self.last_is_done |= order.kind == "last evaluation"
            self.concluded |= order.kind == "last figure"
            if order is self._stored_best:
                self._stored_best = None
                self.bar = report.evaluation.verdict.score if report.evaluation else self.bar
            elif report.evaluation:
                verdict, steps = report.evaluation.verdict, order.env_steps
                self.bar = verdict.score if self.bar is None else max(self.bar, verdict.score)
                self.target_reached |= verdict.reached
                self.latest_seconds = report.evaluation.seconds
                self._due_at = steps + max(_LEAST_GAP * steps, min(_EARLY_GAP * steps, _EARLY_GAP_STEPS))
        self._playing = None

    def next_order(self) -> Evaluate | None:
        if not self._evaluator_is_free:
            return None
        if self._abandon:
            self._playing, self._abandon = None, False
        if self._playing is not None:
            order: Evaluate | None = self._playing._replace(begun=True)
        elif self._stored_best is not None:
            order = self._playing = self._stored_best
        elif order := self._queued if self._is_due(self._queued) else None:
            self._playing, self._queued = order, None
        self._evaluator_is_free = order is None
        return order

    def _is_due(self, order: Evaluate | None) -> bool:
        if order is None or order.kind != "periodic" or self._time_share is None:
            return order is not None
        return self._allowance > 0 and order.env_steps >= self._due_at

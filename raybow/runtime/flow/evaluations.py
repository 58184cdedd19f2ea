"""Which weights the evaluator plays next, and what its results mean for the run."""

from typing import NamedTuple

from raybow.actors.protocol import EvalReport
from raybow.common.messages import SharedWeights

# A share of the processor time that the start has taken.
_FIRST_ALLOWANCE_SECONDS = 1.0
# Under a share of the time, evaluations are at least a share of the run's steps apart. It is larger at first,
# which saves time up for the longer episodes of a policy that is nearly there.
_LEAST_GAP, _EARLY_GAP, _EARLY_GAP_STEPS = 0.01, 0.15, 3_000


class Evaluate(NamedTuple):
    weights: SharedWeights
    env_steps: int  # of the run, when the weights were handed over
    last: bool
    begun: bool = False  # so that the evaluator only has to go on
    concludes: bool = False  # These are the best weights, for the run's last figure.


class Evaluations:
    """Of the weights that are handed over during an evaluation, only the newest are played.

    With a `time_share`, none are played while the evaluator has had more than that of all the work's seconds.
    """

    def __init__(self, time_share: float | None = None) -> None:
        self.bar: float | None = None
        """The score of the best policy so far."""
        self.target_reached = False
        self.last_is_done = self.concluded = self._concluding = False
        self._time_share, self._allowance, self._due_at = time_share, _FIRST_ALLOWANCE_SECONDS, 0.0
        self._queued: Evaluate | None = None
        self._playing: Evaluate | None = None
        self._evaluator_is_free = False

    @property
    def at_rest(self) -> bool:
        return self._evaluator_is_free and self._playing is None and self._queued is None

    @property
    def last_is_under_way(self) -> bool:
        return any(order is not None and order.last for order in (self._queued, self._playing))

    def hand_over(self, weights: SharedWeights, env_steps: int, *, last: bool = False) -> None:
        if not self._concluding:
            self._queued = Evaluate(weights, env_steps, last)

    def conclude(self, weights: SharedWeights, env_steps: int) -> None:
        self._queued, self._concluding = Evaluate(weights, env_steps, True, concludes=True), True

    def others_worked(self, seconds: float) -> None:
        """In processor time, since on a crowded machine they are busy for much longer."""
        if self._time_share is not None:
            self._allowance += seconds * self._time_share / (1 - self._time_share)

    def evaluator_ready(self) -> None:
        self._evaluator_is_free = True

    def evaluator_lost(self) -> None:
        self._queued, self._playing, self._evaluator_is_free = self._queued or self._playing, None, False

    def answered(self, report: EvalReport | None) -> None:
        """No report means that the weights have died with their learner."""
        self._evaluator_is_free = True
        if report is not None and self._playing is not None:
            self._allowance -= report.processor_seconds
            if report.conclusion is not None:
                self.concluded, self._playing = True, None
                return
            if report.evaluation is None:
                return
            _, score, reached = report.evaluation.verdict
            self.bar = score if self.bar is None else max(self.bar, score)
            self.target_reached |= reached
            self.last_is_done |= self._playing.last
            steps = self._playing.env_steps
            self._due_at = steps + max(_LEAST_GAP * steps, min(_EARLY_GAP * steps, _EARLY_GAP_STEPS))
        self._playing = None

    def next_order(self) -> Evaluate | None:
        if not self._evaluator_is_free or not (self._playing or self._is_due(self._queued)):
            return None
        self._evaluator_is_free = False
        if self._playing is not None:
            return self._playing._replace(begun=True)
        self._playing, self._queued = self._queued, None
        return self._playing

    def _is_due(self, order: Evaluate | None) -> bool:
        if order is None or order.last or self._time_share is None:
            return order is not None
        return self._allowance > 0 and order.env_steps >= self._due_at

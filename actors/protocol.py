"""What actors and the evaluator are asked and what they answer."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from raybow.actors.evaluation.statistics import Interval, Range
from raybow.actors.inference.protocol import Endpoint
from raybow.common.measures import Measures
from raybow.common.messages import Arrays, SharedWeights, Snapshot, Weights
from raybow.common.remote import Remote
from raybow.replay.client import Shards

ORDER_SECONDS = 0.5
"""A worker answers an order after about this long, done or not, unless a single step takes longer."""
_TIE = 1e-9


class ActOrder(NamedTuple):
    """Play until so many chunks are complete, or the steps or the seconds are up."""

    most_steps: int
    progress: int  # transitions inserted so far, the clock of the schedules
    weights: SharedWeights | None  # only when they are new to the actor
    actors: int = 1  # that share the ladder of epsilons
    past: SharedWeights | None = None  # a new earlier policy to play against
    chunks: int = 1
    seconds: float = ORDER_SECONDS
    inference: Endpoint | None = None  # under central inference


class ActReport(NamedTuple):
    steps: int
    chunks: int  # completed by this actor so far
    inserted: dict[int, int]  # steps, by the shard that they went to
    returns: list[float]  # of the episodes that ended
    faults: list[str]
    weights_version: tuple[int, int] | None
    busy_seconds: float  # without the wait for a shard
    env_seconds: float  # the part of that spent in the environments
    measures: Measures | None = None  # of those episodes
    seat_returns: np.ndarray | None = None  # [episodes, seats], of those that did not fail
    processor_seconds: float = 0.0


class Match(NamedTuple):
    """Episodes of a game in which the policy played one side."""

    sides: list[int]
    returns: list[float]
    margins: list[float]  # over the mean of the other sides' returns

    def tally(self) -> tuple[int, int, int]:
        """Wins, draws and losses."""
        wins, losses = (sum(sign * margin > _TIE for margin in self.margins) for sign in (1, -1))
        return wins, len(self.margins) - wins - losses, losses


class Played(NamedTuple):
    returns: list[float]
    cut_off: int  # episodes that reached the limit of steps
    episode: Arrays | None  # the notes on the first
    matches: tuple[Match, ...] = ()  # among rivals: against the opponent, and then each earlier policy
    steps: int = 0
    measures: Measures | None = None
    faults: int = 0  # episodes in which the simulator failed, which count as far as they got
    errors: tuple[str, ...] = ()  # the simulator's, meanwhile

    def joined(self, more: "Played") -> "Played":
        """Both records in one. This record's `measures` are changed in place."""
        if self.measures and more.measures:
            self.measures.merge(more.measures)
        sums = ("returns", "cut_off", "steps", "faults", "errors")
        matches = (
            Match(a.sides + b.sides, a.returns + b.returns, a.margins + b.margins)
            for a, b in zip(self.matches, more.matches, strict=True)
        )
        return self._replace(
            matches=tuple(matches), **{name: getattr(self, name) + getattr(more, name) for name in sums}
        )


class EvalTerms(NamedTuple):
    """The facts about the run that an evaluation needs."""

    env_steps: int = 0
    bar: float | None = None  # the score of the best policy so far
    seen: Range = None  # the returns so far, for the instances that are evaluated
    seen_in_training: Range = None
    target_tests: int | None = None  # how often `stop.return` has been tested; None: it is not to be
    seconds: float = math.inf  # the time limit
    last: bool = False  # the weights are those at the end of training


class Verdict(NamedTuple):
    played: Played  # the episodes to report: for a challenger, the fresh ones
    score: float  # which makes it the best, if no earlier one's is higher
    reached: bool = False  # stop.return
    tested: bool = False  # whether that was put to the test


class Evaluation(NamedTuple):
    weights: Weights  # the very weights that were played
    verdict: Verdict
    baseline_return: float | None = None
    seconds: float = 0.0

    @property
    def played(self) -> Played:
        return self.verdict.played


@dataclass(frozen=True)
class Figure:
    """A mean return, with all that must be said beside it."""

    mean: float
    interval: Interval
    episodes: int
    faults: list[str]
    """For each episode that failed, the simulator's error."""
    cut_off: int
    info: dict[str, float]
    info_sum: dict[str, float]


@dataclass(frozen=True)
class Baseline(Figure):
    """How a baseline did on the seeds on which a policy was scored."""

    difference: float
    """The policy's return less the baseline's."""
    difference_interval: Interval
    """From the differences episode by episode, so the luck that both had cancels out."""
    paired: bool = True
    """False for simulators that call in, which take no seeds."""
    departures: dict[str, Any] | None = None
    """How often the policy would not have taken the baseline's action, and where."""


class Conclusion(NamedTuple):
    """The run's last figure: its best policy on fresh episodes."""

    figure: Figure
    baseline: Baseline | None = None
    on_training_instances: Figure | None = None  # if evaluations play others


class EvalReport(NamedTuple):
    evaluation: Evaluation | None  # None while episodes are still running
    faults: list[str]
    processor_seconds: float = 0.0
    conclusion: Conclusion | None = None
    episodes: int = 0  # that have been played for this order so far
    out_of_time: bool = False  # It has given the order up, with no result.


class Scored(NamedTuple):
    """Episodes of simulators that call in, which were played for an evaluation."""

    returns: list[float]
    steps: int
    silent_seconds: float  # since any of them last called


class HostRole(Protocol):
    """What the evaluator may ask of the actor whose simulators call in."""

    def begin_trial(self, weights: Arrays | None) -> None: ...
    def scored(self, most: int) -> Scored: ...


class ActorRole(Protocol):
    """What the driver may ask of an actor."""

    def connect(self, shards: Shards) -> None: ...
    def chunks(self) -> int: ...
    def act(self, order: ActOrder) -> ActReport: ...
    def snapshot(self) -> Snapshot: ...
    def restore(self, snapshot: Snapshot) -> None: ...
    def close(self) -> None: ...


class EvaluatorRole(Protocol):
    """What the driver may ask of the evaluator."""

    def begin(
        self, weights: SharedWeights, terms: EvalTerms, *rivals: SharedWeights
    ) -> EvalReport | None: ...
    def connect(self, host: Remote[Any]) -> None: ...
    def conclude(self, weights: SharedWeights, terms: EvalTerms) -> EvalReport | None: ...
    def go_on(self) -> EvalReport: ...
    def close(self) -> None: ...

"""What actors and the evaluator are asked and what they answer."""

from statistics import fmean
from typing import NamedTuple, Protocol

from raybow.actors.evaluation.statistics import Baseline, Figure, confidence_interval
from raybow.common.measures import Measures
from raybow.common.messages import Arrays, SharedWeights, Snapshot, Weights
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
    guide_is_ahead: bool = False
    processor_seconds: float = 0.0


class Match(NamedTuple):
    """Episodes of a game in which the policy had one seat."""

    seats: list[int]
    returns: list[float]
    margins: list[float]  # over the mean of the other seats' returns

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

    @property
    def info(self) -> dict[str, float]:
        return self.measures.means() if self.measures else {}

    @property
    def figure(self) -> Figure:
        return Figure(fmean(self.returns), confidence_interval(self.returns), len(self.returns), self.info)

    def joined(self, more: "Played") -> "Played":
        """It takes this one's place. The matches stay the first ones."""
        if self.measures and more.measures:
            self.measures.merge(more.measures)
        cut_off, steps = self.cut_off + more.cut_off, self.steps + more.steps
        faults = self.faults + more.faults
        return self._replace(returns=self.returns + more.returns, cut_off=cut_off, steps=steps, faults=faults)


class Verdict(NamedTuple):
    played: Played  # the episodes to report: for a challenger, the fresh ones
    score: float  # which makes it the best, if no earlier one's is higher
    reached: bool  # stop.return


class Evaluation(NamedTuple):
    weights: Weights  # the very weights that were played
    verdict: Verdict
    baseline_return: float | None = None

    @property
    def played(self) -> Played:
        return self.verdict.played


class Conclusion(NamedTuple):
    """Of the best policy, on episodes that have chosen nothing."""

    figure: Figure
    baseline: Baseline | None
    on_training_instances: Figure | None  # if those were held out


class EvalReport(NamedTuple):
    evaluation: Evaluation | None  # None while episodes are still running
    faults: list[str]
    processor_seconds: float = 0.0
    conclusion: Conclusion | None = None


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
        self, weights: SharedWeights, bar: float | None, env_steps: int, *rivals: SharedWeights
    ) -> EvalReport | None: ...
    def conclude(self, weights: SharedWeights, env_steps: int) -> EvalReport | None: ...
    def go_on(self) -> EvalReport: ...
    def close(self) -> None: ...

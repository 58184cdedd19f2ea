"""A run's counters, and the status and metrics that are made of them."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Self

from raybow.actors.evaluation.statistics import Range, carried_over, widened
from raybow.actors.protocol import ActReport, Conclusion, Evaluation, Figure, Played
from raybow.common.config import Config
from raybow.common.measures import MOST_KEY_LENGTH, MOST_KEYS, Measures
from raybow.learner.protocol import LearnReport
from raybow.progress import mishaps, number
from raybow.runtime.clock import Clock
from raybow.runtime.status.utilization import Utilization
from raybow.store.episode import write_episode
from raybow.store.run_directory import RunDirectory

_WORRYING_CLIPPED_SHARE = 0.05
_FAULTS_SHOWN = 3
_UNSHOWN = ("lives", "target_tests", "simulator_changes")


@dataclass
class Counters:
    """What a checkpoint keeps of the driver. A replaced learner does not set them back."""

    seconds: float = 0.0
    env_steps: int = 0
    episodes: int = 0
    inserted: int = 0
    sampled: int = 0
    updates: int = 0
    restarts: int = 0
    env_faults: int = 0
    train_return: float | None = None
    eval_return: float | None = None
    eval_note: str = ""  # the shares of that evaluation's episodes that failed or were cut off, in words
    train_range: Range = None
    eval_range: Range = None
    target_tests: int = 0  # how often `stop.return` has been put to the test
    simulator_changes: int = 0  # between commands
    rating: float | None = None
    baseline_return: float | None = None
    lives: dict[str, int] = field(default_factory=dict)  # how many incarnations each worker has had

    @classmethod
    def stored_in(cls, run: dict[str, Any]) -> Self:
        """From a checkpoint's `run`. Format 2 has a counter that is no longer kept."""
        stored = copy.deepcopy(run.get("counters", {}))
        stored.pop("guide_is_ahead", None)
        return cls(**stored)


class MetricsRecorder:
    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        counters: Counters,
        clock: Clock,
        tell: Callable[[str], None],
        publish: Callable[[dict[str, Any]], None],
        *,
        inline: bool,
    ) -> None:
        """`publish` gets each row of the metrics."""
        self.load = Utilization(inline=inline)
        self._publish = publish
        self.counters = counters
        self.tell = tell
        self._config = config
        self._directory = directory
        self._clock = clock
        self._origin = self._clock.now() - counters.seconds
        self._learning: dict[str, float] = {}
        self._return_sum, self._return_count = 0.0, 0
        self._lag_sum = self._lag_steps = 0
        self._mark = (counters.seconds, counters.env_steps, counters.updates)
        self._rates: dict[str, float] = {}
        self._faults_told = 0
        self._warned_of_clipping = self._warned_of_measures = False
        self._measures = Measures()
        self._final: dict[str, Any] | None = None

    @property
    def returns_seen(self) -> Range:
        """The range of the returns so far, for the instances that are evaluated."""
        join = carried_over if self._config.eval.env_kwargs else widened
        return join(self.counters.train_range, self.counters.eval_range)

    def tick(self) -> float:
        self.counters.seconds = self._clock.now() - self._origin
        return self.counters.seconds

    def start_measuring(self) -> None:
        """Rates count from here, so that a start or a warm-up is not mistaken for slow learning."""
        self._mark = self.tick(), self.counters.env_steps, self.counters.updates
        self.load.restart()

    def acted(self, report: ActReport, actors: int, learners_updates: int) -> None:
        self.load.worked("actor", report.busy_seconds / actors)
        self.load.worked("env", report.env_seconds / actors)
        if report.weights_version is not None:
            self._lag_sum += report.steps * max(0, learners_updates - report.weights_version[1])
            self._lag_steps += report.steps
        self.counters.env_steps += report.steps
        self.counters.inserted += sum(report.inserted.values())
        self.counters.episodes += len(report.returns)
        self.counters.train_range = widened(self.counters.train_range, report.returns)
        self._return_sum += sum(report.returns)
        self._return_count += len(report.returns)
        if report.measures is not None:
            self._measures.merge(report.measures)

    def faulted(self, who: object, faults: list[str]) -> None:
        for fault in faults:
            self.counters.env_faults += 1
            self._faults_told += 1
            message = f"An environment of {who} failed and was rebuilt:\n{fault}"
            if self._faults_told == _FAULTS_SHOWN:
                message += "\nFurther such faults go to logs/run.log only."
            (self.tell if self._faults_told <= _FAULTS_SHOWN else self._directory.log)(message)

    def learned(self, report: LearnReport) -> None:
        before, period = self.counters.updates, self._config.learner.report_period_updates
        self.counters.updates += report.updates
        self.counters.sampled += self._config.block_size
        self.load.worked("learner", report.busy_seconds)
        self._learning = report.metrics
        if self.counters.updates // period > before // period:
            self.report_training()

    def report_training(self, phase: str = "train") -> None:
        seconds, env_steps, updates = self._mark
        if (env_steps, updates) == (self.counters.env_steps, self.counters.updates):
            return
        elapsed = max(self.tick() - seconds, 1e-6)
        self._rates = {
            "steps_per_second": (self.counters.env_steps - env_steps) / elapsed,
            "updates_per_second": (self.counters.updates - updates) / elapsed,
            **self.load.close_period(elapsed, training=phase == "train"),
        }
        lag = self._lag_sum / self._lag_steps if self._lag_steps else None
        self._lag_sum = self._lag_steps = 0
        mean = self._return_sum / self._return_count if self._return_count else None
        if mean is not None:
            self.counters.train_return = mean
        self._return_sum, self._return_count = 0.0, 0
        self.start_measuring()
        self._write(
            phase,
            {"train_return": mean, "weights_lag_updates": lag, **self._rates, **self._learning}
            | self._info(self._measures),
        )
        self._measures.clear()
        self._warn_of_clipping()

    def evaluated(self, evaluation: Evaluation, env_steps: int, rating: float | None = None) -> float:
        played, updates, counters = evaluation.played, evaluation.weights.version[1], self.counters
        mean = counters.eval_return = fmean(played.returns)
        counters.eval_note = mishaps(played.faults, played.cut_off, len(played.returns))
        counters.eval_range = widened(counters.eval_range, played.returns)
        counters.target_tests += evaluation.verdict.tested
        counters.rating, counters.baseline_return = rating, evaluation.baseline_return
        row = {
            "eval_return": mean,
            "returns": played.returns,
            "faults": played.faults,
            "cut_off": played.cut_off,
        }
        if played.matches:
            row |= dict(
                zip(("wins", "draws", "losses"), played.matches[0].tally(), strict=True), rating=rating
            )
        row |= {"policy_updates": updates, "policy_env_steps": env_steps}
        if evaluation.baseline_return is not None:
            row["baseline_return"] = evaluation.baseline_return
        if played.episode is not None:
            write_episode(self._directory, updates, played.episode)
        self._write("eval", row | self._info(played.measures))
        return mean

    def judged_again(self, played: Played) -> None:
        """The stored best policy gets no row, since the curve is that of training."""
        self.counters.eval_range = widened(self.counters.eval_range, played.returns)
        count = len(played.returns)
        earned = number(fmean(played.returns)) + mishaps(played.faults, played.cut_off, count)
        self.tell(f"The stored best policy now earns {earned} on {count:,} episodes.")

    def concluded(self, conclusion: Conclusion) -> None:
        def stored(figure: Figure) -> dict[str, Any]:
            """Keeps only each error's last line. The log has the whole errors."""
            return asdict(figure) | {"faults": [error.strip().rpartition("\n")[2] for error in figure.faults]}

        figure, baseline, on_training = conclusion
        self._final = stored(figure) | {
            "baseline": baseline and stored(baseline),
            "training_instances": on_training and stored(on_training),
        }

    def status(self) -> dict[str, Any]:
        self.tick()
        counters = {name: value for name, value in vars(self.counters).items() if name not in _UNSHOWN}
        return {
            "env": self._config.env.id,
            "steps": self._config.steps,
            **counters,
            **self._rates,
            **self._learning,
            **self.load.verdict(),
            "final": self._final,
        }

    def _info(self, measures: Measures | None) -> dict[str, float]:
        if measures is not None and measures.overflowed and not self._warned_of_measures:
            self._warned_of_measures = True
            self.tell(
                f"Warning: of the episodes' info, only the first {MOST_KEYS} numbers are recorded, "
                f"and only under keys of up to {MOST_KEY_LENGTH} characters."
            )
        groups = {"info": measures.means(), "info_sum": measures.sums()} if measures else {}
        return {f"{group}/{key}": mean for group, means in groups.items() for key, mean in means.items()}

    def _write(self, phase: str, values: dict[str, Any]) -> None:
        names = ("env_steps", "updates", "inserted", "sampled", "episodes", "restarts")
        counts = {name: getattr(self.counters, name) for name in names}
        row = {"seconds": round(self.tick(), 3), "phase": phase, **counts, **values}
        self._directory.add_metrics(row)
        self._publish(row)

    def _warn_of_clipping(self) -> None:
        agent, share = self._config.agent, self._learning.get("clipped_share", 0.0)
        fixed = (agent.v_min, agent.v_max) != ("auto", "auto")
        if fixed and share > _WORRYING_CLIPPED_SHARE and not self._warned_of_clipping:
            self._warned_of_clipping = True
            self.tell(
                f"Warning: {share:.0%} of the targets' mass is clipped to the support "
                f"{agent.v_min}..{agent.v_max}, so the values are wrong. Widen agent.v_min and agent.v_max, "
                "or set them to auto."
            )

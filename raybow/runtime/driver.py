"""The course of a run: start, train, evaluate once more, write a checkpoint, and leave nothing behind."""

import contextlib
import dataclasses
import itertools
import math
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from raybow.common.config import Config
from raybow.common.errors import RaybowError, RunError
from raybow.common.messages import SharedWeights
from raybow.runtime.backend import Backend
from raybow.runtime.checkpointer import Checkpointer
from raybow.runtime.clock import Clock
from raybow.runtime.coordinator import Coordinator
from raybow.runtime.corrections import Corrections
from raybow.runtime.flow.actors import ActorPool
from raybow.runtime.flow.control import FlowControl
from raybow.runtime.league import League
from raybow.runtime.roles import Host
from raybow.runtime.status.metrics import MetricsRecorder
from raybow.runtime.status.workers import workers_status
from raybow.runtime.supervision.startup import Startup
from raybow.runtime.supervision.worker import PATIENCE_SECONDS, Worker
from raybow.store.run_directory import RunDirectory

_BEAT_SECONDS = 0.5
_POLL_SECONDS = 0.05
_ABSENT_SECONDS = 3.0
# Of `stop.seconds`, the end gets the time of so many evaluations and a few seconds, but at most this share.
_END_EVALUATIONS, _END_SECONDS, _END_SHARE = 6, 3.0, 0.25
_LAST_EVALUATION_SHARE = 0.4  # of the time that is then left


class Driver:
    def __init__(
        self,
        config: Config,
        backend: Backend,
        clock: Clock,
        directory: RunDirectory,
        metrics: MetricsRecorder,
        checkpointer: Checkpointer,
        *,
        credit: float,
        show: Callable[[dict[str, Any]], None],
        interrupted: Callable[[], bool],
        satisfied: Callable[[], bool],
        league: League | None = None,
        corrections: Corrections | None = None,
        running_since: float | None = None,
        first_evaluation_seconds: float = 0.0,
    ) -> None:
        """`interrupted` stops the run at once. `satisfied` ends its training, as `stop.seconds` does."""
        self._config = config
        self._backend = backend
        self._clock = clock
        self._directory = directory
        self._metrics = metrics
        self._checkpointer = checkpointer
        self._show = show
        self._interrupted, self._satisfied = interrupted, satisfied
        # An actor gets a queued order only across a network. Elsewhere it would just play with older weights.
        actors, counters = ActorPool(2 if backend.cluster else 1, repeatable=backend.inline), metrics.counters
        self._flow = FlowControl(
            config,
            actors,
            env_steps=counters.env_steps,
            inserted=counters.inserted,
            credit=credit,
            first_evaluation_seconds=first_evaluation_seconds,
        )
        self._startup = Startup(config, backend, clock, self._flow, metrics, checkpointer)
        self._supervisor = self._startup.supervisor
        self._coordinator = Coordinator(
            self._flow, self._supervisor, metrics, checkpointer, league, corrections
        )
        self._beat_at = self._checkpoint_at = self._progress_at = clock.now()
        self.running_since = running_since
        """When training began, by which `stop.seconds` counts."""
        self._progress: tuple[int, ...] = ()
        self._writing: Future[bool] | None = None  # the latest checkpoint
        self._failed = False

    def run(self) -> bool:
        """Returns whether the run came to its end, and not to a signal."""
        try:
            self._startup.start_all()
            if (best := self._best_weights()) is not None:
                self._flow.evaluations.judge_again(best, self._metrics.counters.env_steps)
            # The checkpoint comes before the last evaluation, which a learner's death could otherwise undo.
            while not self._stopping():
                self._train()
                if not self._stopping():
                    self._save()
                if not self._flow.learner_is_behind or self._had_enough():
                    break
            self._evaluate()
            concluding = self._begin_conclusion()  # It is played while the checkpoint is written.
            self._save()
            while concluding and not self._interrupted() and not self._flow.evaluations.concluded:
                self._coordinator.dispatch(train=False, only_one=self._backend.inline)
                self._listen()
            return not self._interrupted()
        except Exception as error:
            self._directory.log(f"Ending the run: {error}")
            # What was learnt up to a failure is worth keeping, if the learner is sound.
            self._failed, self._supervisor.replacing = True, False
            with contextlib.suppress(Exception):
                self._save()
            raise
        finally:
            self._close()

    def status(self) -> dict[str, Any]:
        return {
            "state": "running" if self._flow.running else "starting",
            **self._metrics.status(),
            **workers_status(self._supervisor.workers(), self._flow, self._backend),
        }

    def _stopping(self) -> bool:
        return self._interrupted() or self._flow.evaluations.target_reached

    def _seconds_left(self) -> float:
        limit, since = self._config.stop.seconds, self.running_since
        return math.inf if limit is None or since is None else since + limit - self._clock.now()

    def _had_enough(self) -> bool:
        expected = _END_SECONDS + _END_EVALUATIONS * self._flow.evaluations.latest_seconds
        reserve = min(expected, _END_SHARE * (self._config.stop.seconds or 0))
        return self.running_since is not None and (self._satisfied() or self._seconds_left() <= reserve)

    def _train(self) -> None:
        while not self._stopping() and not self._had_enough() and not self._flow.trained:
            if self._flow.running and self.running_since is None:
                self.running_since = self._clock.now()
                self._metrics.start_measuring()
            self._step(train=True)
            self._require_progress()

    def _evaluate(self) -> None:
        # Neither a time limit nor a test of the target, which is of no use now, waits for an earlier one.
        if self._config.stop.seconds is not None or self._config.stop.target is not None:
            self._flow.evaluations.hurry(_LAST_EVALUATION_SHARE * self._seconds_left())
        while not self._stopping() and not self._flow.evaluations.last_is_done:
            self._coordinator.evaluate_last_weights()
            self._step(train=False)

    def _best_weights(self) -> SharedWeights | None:
        best = self._checkpointer.best_weights()
        self._supervisor.expect(None, best)
        self._wait(best.done)
        return None if (weights := best.result()) is None else self._backend.share(weights)

    def _begin_conclusion(self) -> bool:
        """Has the best policy played for the last figure, if there is one."""
        if self._interrupted() or (best := self._best_weights()) is None:
            return False
        self._flow.evaluations.conclude(best, self._metrics.counters.env_steps, self._seconds_left())
        if not self._backend.inline:
            self._coordinator.dispatch(train=False, only_one=True)
        return True

    def _step(self, *, train: bool) -> None:
        self._checkpoint_if_due()
        self._coordinator.dispatch(train=train, only_one=self._backend.inline)
        self._listen()

    def _save(self) -> None:
        """Writes the last checkpoint. If the learner or a shard is being replaced, waits for it."""
        if not self._flow.running or self._supervisor.backend_is_lost:
            return

        def orders_are_in() -> bool:
            return self._flow.idle or not any(worker.worth_waiting_for for worker in self._with_orders())

        if not self._wait(orders_are_in, PATIENCE_SECONDS + 2 * _BEAT_SECONDS):
            # Whoever sent a signal may not wait for a slow simulator.
            if self._writer_is_idle() and self._state_is_whole():
                self._checkpoint(last=False)
            self._wait(orders_are_in)
        self._wait(self._writer_is_idle)
        self._metrics.report_training()

        def hopeless() -> bool:
            """A worker that cannot start uses up its restarts, but one with no room may wait for long."""
            holders = self._supervisor.workers("learner", "replay")
            return self._interrupted() and any(not w.placed and w.waited > PATIENCE_SECONDS for w in holders)

        while True:
            self._wait(lambda: self._state_is_whole() or hopeless(), 0 if self._failed else math.inf)
            if not self._state_is_whole():
                self._metrics.tell(
                    "The learner or a shard is missing, so the checkpoint before this one stands."
                )
                return
            self._coordinator.poll_shards()
            written = self._checkpoint(last=True)
            self._wait(self._writer_is_idle)
            self._supervisor.poll(0)
            if written.result() or self._supervisor.backend_is_lost:
                return
            self._listen()

    def _with_orders(self) -> Iterator[Worker[Any]]:
        """The learner and the actors, as far as they owe an answer."""
        owing = (self._supervisor.actors[a.number] for a in self._flow.actors.states.values() if a.orders)
        learner = [self._supervisor.learner] * bool(self._flow.learner_orders)
        return (worker for worker in itertools.chain(learner, owing) if worker.ready)

    def _writer_is_idle(self) -> bool:
        return self._writing is None or self._writing.done()

    def _state_is_whole(self) -> bool:
        return all(worker.ready for worker in self._supervisor.workers("learner", "replay"))

    def _close(self) -> None:
        self._supervisor.replacing = False
        players = [
            w for w in self._supervisor.workers("actor", "evaluator", "inference") if w.placed and not w.gone
        ]
        closing = [worker.remote.call(Host.close) for worker in players]
        self._supervisor.forgive_silence()
        for worker, closed in zip(players, closing, strict=True):
            done: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()
            closed.add_done_callback(done.put)
            try:
                while not self._clock.take(done, _BEAT_SECONDS) and worker.worth_waiting_for:
                    self._supervisor.hear_heartbeats()
                    with contextlib.suppress(RaybowError):  # A full disk is no reason to stop waiting.
                        self._show(self.status())
                closed.result(0)
            except Exception as error:
                self._directory.log(f"The environments of {worker} did not all close: {error!r}")
        self._supervisor.kill_all()
        self._checkpointer.close()

    def _wait(self, done: Callable[[], bool], seconds: float = math.inf) -> bool:
        deadline = self._clock.now() + seconds
        while not done() and self._clock.now() < deadline:
            # After a failure, more of the same are to be expected, and the first is the one to report.
            with contextlib.suppress(*([Exception] if self._failed else [])):
                self._listen()
        return done()

    def _listen(self) -> None:
        self._supervisor.poll(_POLL_SECONDS)
        gap = self._clock.now() - self._beat_at
        if gap >= _BEAT_SECONDS:
            self._beat_at = self._clock.now()
            if gap > _ABSENT_SECONDS:  # The driver was suspended or busy, so nobody's silence means anything.
                self._progress_at = self._beat_at
                self._supervisor.forgive_silence()
            self._coordinator.poll_shards()
            self._supervisor.patrol()
            self._startup.fill_room()
            self._show(self.status())
            self._startup.require_room()

    def _require_progress(self) -> None:
        counters, limit = self._metrics.counters, self._config.supervision.stall_seconds
        progress = counters.env_steps, counters.updates, self._supervisor.actor_beats
        # A worker that is starting has a deadline of its own, and inline a long evaluation halts training.
        if not self._flow.all_roles_are_up or self._backend.inline or progress != self._progress:
            self._progress, self._progress_at = progress, self._clock.now()
        elif self._clock.now() - self._progress_at > limit:
            raise RunError(
                f"The run has made no progress for {limit:g} s (supervision.stall_seconds): "
                f"{self.status()['waiting']}."
            )

    def _checkpoint_if_due(self) -> None:
        if not self._flow.running:
            self._checkpoint_at = self._clock.now()
        due = self._clock.now() - self._checkpoint_at >= self._config.checkpoint.period_seconds
        if due and self._writer_is_idle() and self._state_is_whole():
            self._checkpoint(last=False)

    def _checkpoint(self, *, last: bool) -> Future[bool]:
        supervisor, learner = self._supervisor, self._supervisor.learner
        self._metrics.tick()
        run = {
            "counters": dataclasses.asdict(self._metrics.counters),
            "returns_seen": self._metrics.returns_seen,
            "credit": self._flow.limiter.credit,
            "metrics_bytes": self._directory.metrics_bytes(),
        }
        actors = [a for a in supervisor.actors.values() if last and a.ready and a.silent_seconds < 1]
        self._writing = self._checkpointer.checkpoint(run, learner, list(supervisor.shards.values()), actors)
        self._checkpoint_at = self._clock.now()

        def written(stored: bool) -> None:
            if stored:
                self._checkpoint_at = self._clock.now()
                learner.failures = []  # Only work that is safe shows that it is in no crash loop.
            else:
                self._checkpoint_at -= self._config.checkpoint.period_seconds

        self._supervisor.expect(None, self._writing, written)
        return self._writing

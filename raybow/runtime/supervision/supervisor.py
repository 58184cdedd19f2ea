"""Starts the workers, hears their answers, and replaces those that die or hang."""

import contextlib
import math
import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from raybow.actors.inference.protocol import InferenceRole
from raybow.actors.protocol import ActorRole, EvaluatorRole
from raybow.common.config import SupervisionConfig
from raybow.common.errors import RaybowError, RunError, UsageError
from raybow.common.messages import WorkerLost
from raybow.common.remote import Answer, Args, RoleT
from raybow.learner.protocol import LearnerRole
from raybow.replay.protocol import ShardRole
from raybow.runtime.backend import Backend, BackendLost
from raybow.runtime.clock import Clock
from raybow.runtime.roles import Host, Role, WorkerId
from raybow.runtime.supervision.worker import Worker

Then = Callable[[Answer], object] | None
_Answered = tuple[Worker[Any] | None, Future[Any], Then[Any]]

_START_SECONDS, _START_SECONDS_EACH = 120, 10


class Supervisor:
    """Every callback runs in the thread that calls `poll`, and none runs for a worker that is gone."""

    def __init__(
        self,
        config: SupervisionConfig,
        backend: Backend,
        clock: Clock,
        incarnations: dict[str, int],
        on_started: Callable[[Worker[Any]], None],
        on_lost: Callable[[Worker[Any], str], None],
    ) -> None:
        """`incarnations` counts how often each worker has been started, also before a resume."""
        self._config = config
        self._backend = backend
        self._clock = clock
        self._incarnations = incarnations
        self._on_started, self._on_lost = on_started, on_lost
        self._answers: queue.SimpleQueue[_Answered] = queue.SimpleQueue()
        self.shards: dict[int, Worker[ShardRole]] = {}
        self.actors: dict[int, Worker[ActorRole]] = {}
        self._workers: dict[Role, dict[int, Worker[Any]]] = {
            "learner": {},
            "replay": self.shards,
            "inference": {},
            "evaluator": {},
            "actor": self.actors,
        }
        self._slowest_starts: dict[Role, float] = {}
        self._nodes_that_played: set[str | None] = set()
        self.backend_is_lost = False
        self.actor_beats = 0
        self.replacing = not backend.inline

    @property
    def learner(self) -> Worker[LearnerRole]:
        return self._workers["learner"][0]

    @property
    def inference(self) -> Worker[InferenceRole]:
        return self._workers["inference"][0]

    @property
    def evaluator(self) -> Worker[EvaluatorRole]:
        return self._workers["evaluator"][0]

    def workers(self, *roles: Role) -> list[Worker[Any]]:
        return [worker for role in roles or self._workers for worker in self._workers[role].values()]

    def start(self, role: Role, number: int, failures: list[str] | None = None) -> Worker[Any]:
        key = f"{role}-{number}"
        worker_id = WorkerId(role, number, self._incarnations.get(key, 0))
        self._incarnations[key] = worker_id.incarnation + 1
        worker = self._workers[role][number] = Worker(worker_id, self._clock, failures or [])
        self._place(worker)
        return worker

    def call(
        self,
        worker: Worker[RoleT],
        method: Callable[[RoleT, *Args], Answer],
        *args: *Args,
        then: Then[Answer] = None,
    ) -> None:
        self.expect(worker, worker.remote.call(method, *args), then)

    def expect(self, worker: Worker[Any] | None, future: Future[Answer], then: Then[Answer] = None) -> None:
        """Passes the result to `then`. A failure is the worker's, or without a worker the run's."""
        if worker is not None:
            if not worker.calls:
                worker.heard_at = self._clock.now()
            worker.calls += 1
        future.add_done_callback(lambda done: self._answers.put((worker, done, then)))

    def poll(self, seconds: float) -> None:
        """Waits that long for an answer, and handles all that have come."""
        if (answer := self._clock.take(self._answers, seconds)) is not None:
            self._handle(*answer)
        while not self._answers.empty():
            self._handle(*self._answers.get())

    def patrol(self) -> None:
        """Places workers that wait for room, replaces hung ones, and pings idle ones."""
        self.hear_heartbeats()
        self._backend.refresh()
        full: set[Role] = set()
        for worker in self.workers():
            if worker.gone or worker.restoring:
                continue
            if not worker.placed:
                if self.replacing and worker.id.role not in full and not self._place(worker):
                    full.add(worker.id.role)
            elif not worker.calls:
                # Idle actors may be thousands, so they are pinged seldom. Their next order tests them anyway.
                if worker.id.role != "actor" or worker.waited > self._config.hang_seconds / 10:
                    self.call(worker, Host.ping)
            elif not self._backend.inline and worker.waited > (limit := self._hang_seconds(worker)):
                self._lose(worker, f"hung: it made no progress for {limit:g} s")

    def hear_heartbeats(self) -> None:
        self._require_backend()
        for role, number, incarnation in self._backend.heartbeats():
            if (worker := self._workers[role][number]).id.incarnation == incarnation:
                worker.slowest_beat_seconds = max(worker.slowest_beat_seconds, worker.waited)
                worker.heard_at = self._clock.now()
                self.actor_beats += role == "actor"

    def forgive_silence(self) -> None:
        """Restarts every worker's time limit."""
        for worker in self.workers():
            if worker.placed:
                worker.heard_at = self._clock.now()

    def kill_all(self) -> None:
        with contextlib.suppress(BackendLost):
            self._require_backend()
            for worker in self.workers():
                worker.gone = True
                self._backend.kill(worker.id)

    def _require_backend(self) -> None:
        try:
            self._backend.require_alive()
        except BackendLost:
            self.backend_is_lost = True
            for worker in self.workers():
                worker.gone = True
            raise

    def _hang_seconds(self, worker: Worker[Any]) -> float:
        """A starting worker gets more time on a crowded node, up to twice the slowest start of its role."""
        if worker.ready:
            return self._config.hang_seconds
        crowded = _START_SECONDS_EACH * self._backend.workers_per_core(worker.id)
        extra = min(crowded, 2 * self._slowest_starts.get(worker.id.role, math.inf))
        return max(self._config.hang_seconds, round(_START_SECONDS + extra))

    def _place(self, worker: Worker[Any]) -> bool:
        role, placed_at = worker.id.role, self._clock.now()

        def started(facts: dict[str, Any]) -> None:
            worker.facts |= facts
            self._slowest_starts[role] = max(self._slowest_starts.get(role, 0), self._clock.now() - placed_at)
            if role in ("actor", "evaluator"):
                self._nodes_that_played.add(facts.get("node"))
            self._on_started(worker)

        if (remote := self._backend.spawn(worker.id)) is not None:
            worker.remote, worker.placed = remote, True
            self.call(worker, Host.start, then=started)
        return worker.placed

    def _handle(self, worker: Worker[Any] | None, future: Future[Any], then: Then[Any]) -> None:
        if worker is not None:
            if worker.gone:
                return
            worker.calls -= 1
            worker.heard_at = self._clock.now()
        error = future.exception()
        if error is not None:
            self._require_backend()
        if error is None:
            if then is not None:
                then(future.result())
        elif worker is not None and self._on_unfit_node(worker, error):
            worker.gone = True
            self._backend.kill(worker.id)
            self.start(worker.id.role, worker.id.number, worker.failures)
        elif (
            worker is None or self._backend.inline or (isinstance(error, RaybowError) and not worker.on_trial)
        ):
            if worker is not None:
                worker.ready = False
            raise error
        elif isinstance(error, WorkerLost):
            self._lose(
                worker,
                "died: its process was killed or crashed" + self._backend.cluster * ", or lost its node",
            )
        else:
            self._lose(worker, f"failed:\n{error}")

    def _on_unfit_node(self, worker: Worker[Any], error: BaseException) -> bool:
        if not isinstance(error, UsageError) or worker.facts or not self.replacing:
            return False
        return self._backend.exclude_node(worker.id, error, self._nodes_that_played)

    def _lose(self, worker: Worker[Any], fate: str) -> None:
        worker.gone, worker.ready, worker.calls = True, False, 0
        self._backend.kill(worker.id, lost=True)
        place = f" on {worker.facts.get('address')}" if self._backend.cluster else ""
        pid = f" (pid {worker.facts['pid']}{place})" if worker.facts else ""
        failures = [*worker.failures, f"{str(worker).capitalize()}{pid} {fate}"]
        if len(failures) > self._config.max_restarts and self.replacing:
            logs = "Ray's logs on their nodes" if self._backend.cluster else "the run's logs folder"
            raise RunError(
                f"{failures[0]}\nIt failed {len(failures)} time(s) in a row, and supervision.max_restarts is "
                f"{self._config.max_restarts}. The workers' own output is in {logs}."
            )
        self._on_lost(worker, failures[-1])
        if self.replacing:
            self.start(worker.id.role, worker.id.number, failures)

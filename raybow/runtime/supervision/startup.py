"""Brings workers into the run: asks for them, has them restored, and connects them to the shards."""

import math
from functools import partial
from typing import Any

from raybow.actors.inference.protocol import Endpoint, InferenceRole
from raybow.actors.protocol import ActorRole, EvaluatorRole
from raybow.common.config import MOST_ACTORS, Config
from raybow.common.errors import RunError, UsageError
from raybow.common.messages import SharedWeights
from raybow.learner.protocol import LearnerRole
from raybow.replay.client import Shards
from raybow.replay.protocol import ShardRole, ShardStats
from raybow.runtime.backend import Backend
from raybow.runtime.checkpointer import Checkpointer
from raybow.runtime.clock import Clock
from raybow.runtime.flow.control import FlowControl
from raybow.runtime.status.metrics import MetricsRecorder
from raybow.runtime.supervision.supervisor import Supervisor
from raybow.runtime.supervision.worker import Worker

# On one machine, the only thing worth waiting for is that the last run's workers give their GPU back.
_LOCAL_ROOM_SECONDS = 5.0


class Startup:
    """A first worker and a replacement take the same way. Flow control hears of each that comes or goes."""

    def __init__(
        self,
        config: Config,
        backend: Backend,
        clock: Clock,
        flow: FlowControl,
        metrics: MetricsRecorder,
        checkpointer: Checkpointer,
    ) -> None:
        self._config = config
        self._backend = backend
        self._flow = flow
        self._metrics = metrics
        self._checkpointer = checkpointer
        self.supervisor = Supervisor(
            config.supervision, backend, clock, metrics.counters.lives, self._started, self._lost
        )

    def start_all(self) -> None:
        self.supervisor.start("learner", 0)
        for number in range(self._config.replay.shards):
            self.supervisor.start("replay", number)
        if self._config.actors.central:
            self.supervisor.start("inference", 0)
        self.supervisor.start("evaluator", 0)
        count = self._config.actors.count
        for _ in range(1 if count == "auto" else count):
            self._add_actor()
        self.fill_room()

    def fill_room(self) -> None:
        """With `actors.count=auto`, adds actors while there is room. It may also ask for more room."""
        supervisor = self.supervisor
        if self._config.actors.count == "auto" and supervisor.replacing:
            placed = all(worker.placed for worker in supervisor.workers())
            while placed and len(supervisor.actors) < MOST_ACTORS and self._backend.has_room("actor"):
                placed = self._add_actor().placed
        if self._config.cluster.autoscale:
            self._backend.ask_for_room(
                [w.id for w in supervisor.workers() if not w.placed and supervisor.replacing]
            )

    def require_room(self) -> None:
        """Raises if a worker without which the run cannot go on or end has had no room for too long."""
        cluster, running = self._backend.cluster, self._flow.running
        key = "supervision.stall_seconds" if running else "cluster.wait_seconds"
        limit = self._config.supervision.stall_seconds if running else self._config.cluster.wait_seconds
        needed = self.supervisor.workers("learner", "replay", "inference", "evaluator")
        actors = self.supervisor.actors.values()
        if not any(actor.placed for actor in actors):
            needed.append(max(actors, key=lambda actor: actor.heard_at))
        for worker in needed:
            if not worker.placed and worker.waited > (limit if cluster else min(limit, _LOCAL_ROOM_SECONDS)):
                patience = f" To wait over {limit:g} s for a node to join, raise {key}." * cluster
                cause, fix = self._backend.shortage(worker.id.role)
                message = f"There is no room for {worker}: {cause}. {fix}{patience}"
                raise RunError(message) if running else UsageError(message)

    def _add_actor(self) -> Worker[ActorRole]:
        number, config = len(self.supervisor.actors), self._config
        chunks = self._flow.limiter.most_ahead / config.actors.chunk_size
        if number == math.ceil(chunks) and not self._backend.inline:
            self._metrics.tell(
                f"Warning: only {number:,} actor(s) can play at a time, or their chunks would overrun the "
                "replay. Raise replay.capacity, or lower actors.chunk_steps or actors.envs_per_actor."
            )
        self._flow.actor_added()
        return self.supervisor.start("actor", number)

    def _started(self, worker: Worker[Any]) -> None:
        worker.restoring = True
        self.supervisor.expect(worker, self._checkpointer.restore(worker), lambda _: self._restored(worker))

    def _restored(self, worker: Worker[Any]) -> None:
        """Asks the worker what flow control has to know of it."""
        worker.restoring = False
        call, role = self.supervisor.call, worker.id.role
        if role == "replay":
            call(worker, ShardRole.stats, then=partial(self._shard_ready, worker))
        elif role == "learner":
            call(worker, LearnerRole.updates, then=partial(self._ask_for_weights, worker))
        elif role == "inference":
            host = worker.facts["address"] if self._backend.cluster else "127.0.0.1"
            call(worker, InferenceRole.listen, host, then=partial(self._inference_ready, worker))
        elif role == "actor":
            call(worker, ActorRole.chunks, then=partial(self._actor_ready, worker))
        else:
            self._flow.evaluations.evaluator_ready()
            self._ready(worker)
            self._connect_evaluator()

    def _shard_ready(self, shard: Worker[ShardRole], stats: ShardStats) -> None:
        shard.facts |= stats._replace(short_of_memory=False)._asdict()  # The next poll warns.
        self._ready(shard)
        self._connect_all()
        self._flow.shard_ready(shard.id.number, stats.received if stats.size else 0)

    def _ask_for_weights(self, learner: Worker[LearnerRole], updates: int) -> None:
        then = partial(self._learner_ready, learner, updates)
        self.supervisor.call(learner, LearnerRole.published_weights, then=then)

    def _learner_ready(self, learner: Worker[LearnerRole], updates: int, weights: SharedWeights) -> None:
        learner.ready = True
        self._tell_device(learner)
        self.supervisor.call(learner, LearnerRole.connect, self._shards())
        self._flow.learner_ready(updates, weights)

    def _inference_ready(self, inference: Worker[InferenceRole], endpoint: Endpoint) -> None:
        inference.ready = True
        self._tell_device(inference)
        self._flow.inference.ready(endpoint)

    def _tell_device(self, worker: Worker[Any]) -> None:
        facts = worker.facts
        hint = (
            f" Ray gave it a GPU that TensorFlow cannot use: {facts['no_gpu']}" if "no_gpu" in facts else ""
        )
        place = f" of {facts['address']}" if self._backend.cluster else ""
        self._metrics.tell(f"{str(worker).capitalize()} runs on {facts['device']}{place}.{hint}")

    def _actor_ready(self, actor: Worker[ActorRole], chunks: int) -> None:
        self._ready(actor)
        self.supervisor.call(actor, ActorRole.connect, self._shards())
        self._flow.actor_ready(actor.id.number, chunks)
        if not actor.id.number:
            self._connect_evaluator()

    def _connect_evaluator(self) -> None:
        evaluator, actor = self.supervisor.evaluator, self.supervisor.actors.get(0)
        if self._config.env.calls_in and evaluator.ready and actor and actor.ready:
            self.supervisor.call(evaluator, EvaluatorRole.connect, actor.remote)

    def _ready(self, worker: Worker[Any]) -> None:
        worker.ready = True
        if worker.failures:
            self._metrics.tell(f"{str(worker).capitalize()} is back.")

    def _shards(self) -> Shards:
        return {number: shard.remote for number, shard in self.supervisor.shards.items() if shard.ready}

    def _connect_all(self) -> None:
        supervisor, shards = self.supervisor, self._shards()
        for actor in supervisor.actors.values():
            if actor.ready:
                supervisor.call(actor, ActorRole.connect, shards)
        if supervisor.learner.ready:
            supervisor.call(supervisor.learner, LearnerRole.connect, shards)

    def _lost(self, worker: Worker[Any], fate: str) -> None:
        (role, number, _), replacing = worker.id, self.supervisor.replacing
        self._metrics.counters.restarts += replacing
        self._metrics.tell(fate + ("\nReplacing it." if "\n" in fate else ". Replacing it.") * replacing)
        if role == "replay":
            self._flow.shard_lost(number)
            self._connect_all()
        elif role == "learner":
            self._flow.learner_lost()
        elif role == "inference":
            self._flow.inference.lost()
        elif role == "actor":
            self._flow.actor_lost(number)
        else:
            self._flow.evaluations.evaluator_lost()

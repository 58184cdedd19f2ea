"""Moves state between the workers and the run directory, off the driver's thread."""

import contextlib
import copy
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, get_args

from raybow.actors.protocol import ActorRole
from raybow.common.errors import RunError, UsageError
from raybow.common.messages import Arrays, Snapshot, Weights, WorkerLost, under
from raybow.common.remote import Answer, Args, RoleT
from raybow.common.utils.executors import one_at_a_time
from raybow.learner.protocol import POLICY, LearnerRole
from raybow.replay.protocol import ShardRole
from raybow.runtime.league import League
from raybow.runtime.roles import Role
from raybow.runtime.supervision.worker import Worker
from raybow.settings.keys import flatten
from raybow.settings.migration import migrated_settings
from raybow.settings.plan import Plan
from raybow.store.checkpoint import Checkpoint
from raybow.store.checkpoints import Checkpoints
from raybow.store.config_file import config_text
from raybow.store.files import Damaged
from raybow.store.parts import Part
from raybow.store.policies import PolicyWriter, Standing
from raybow.store.transfer import restore_segment, restore_snapshot

LEAGUE = "league"
_WAIT_SECONDS = 0.2
# An actor's unsent steps fit a resumed run only if these are the same.
_ACTOR_KEYS = (
    "actors.count",
    "actors.envs_per_actor",
    "actors.chunk_steps",
    "actors.inference",
    "guide.policy",
)


class Checkpointer:
    """One thread writes, and each role has one that restores, so a replacement waits for no checkpoint.

    What a shard or the learner is restored from is not pruned meanwhile: the last two checkpoints are kept,
    and a further one starts only when those workers are all up.
    """

    def __init__(
        self,
        plan: Plan,
        checkpoints: Checkpoints,
        policies: PolicyWriter,
        warm_start: Arrays | None,
        tell: Callable[[str], None],
        *,
        background: bool,
        league: League | None = None,
        simulator_changes: int = 0,
    ) -> None:
        """A checkpoint that counts fewer `simulator_changes` holds the steps of another simulator."""
        self._league, self._simulator_changes = league, simulator_changes
        self._plan = plan
        self._checkpoints = checkpoints
        self._policies = policies
        self._warm_start = warm_start
        self._tell = tell
        self._writer = one_at_a_time(background=background)
        self._restorers = {role: one_at_a_time(background=background) for role in get_args(Role)}
        self._reopening = threading.Lock()  # Meanwhile there is no newest checkpoint.
        self._learner_being_stored: Part | None = None  # newer than that of any checkpoint

    @property
    def score_to_beat(self) -> float | None:
        return self._policies.best_score

    def restore(self, worker: Worker[Any]) -> Future[None]:
        """Brings a new worker to its state in the newest checkpoint."""
        return self._restorers[worker.id.role].submit(self._restore, worker)

    def keep_policy(
        self, weights: Weights, eval_return: float, standing: Standing | None, score: float
    ) -> Future[None]:
        return self._writer.submit(self._policies.offer, weights, eval_return, standing, score)

    def rescore_best(self, eval_return: float, score: float) -> Future[None]:
        return self._writer.submit(self._policies.rescore_best, eval_return, score)

    def best_weights(self) -> Future[Weights | None]:
        """The best policy's weights, after all earlier writes have finished."""
        return self._writer.submit(self._policies.best_weights)

    def checkpoint(
        self,
        run: dict[str, Any],
        learner: Worker[LearnerRole],
        shards: list[Worker[ShardRole]],
        actors: list[Worker[ActorRole]],
    ) -> Future[bool]:
        """The result is false if a worker was lost meanwhile, and nothing was stored."""
        parts = {LEAGUE: self._league.snapshot()} if self._league else {}
        return self._writer.submit(self._checkpoint, run, parts, learner, shards, actors)

    def close(self) -> None:
        for thread in (*self._restorers.values(), self._writer):
            thread.shutdown()

    def _ask(self, worker: Worker[RoleT], method: Callable[[RoleT, *Args], Answer], *args: *Args) -> Answer:
        """The supervisor kills a worker that hangs, and that ends any wait for it."""
        answer = worker.remote.call(method, *args)
        limit, waits = self._plan.config.supervision.hang_seconds, 0
        while not worker.gone:
            try:
                # Ray ends a process that lets go of memory in the object store of a dead raylet.
                return copy.deepcopy(answer.result(_WAIT_SECONDS))
            except TimeoutError:
                waits += 1  # Unlike a clock, this count stands still while the driver is suspended.
                if worker.restoring and waits * _WAIT_SECONDS > limit:
                    raise TimeoutError(f"It gave no answer for {limit:g} s while it was restored.") from None
        raise WorkerLost(str(worker))

    def _checkpoint(
        self,
        run: dict[str, Any],
        parts: dict[str, Snapshot],
        learner: Worker[LearnerRole],
        shards: list[Worker[ShardRole]],
        actors: list[Worker[ActorRole]],
    ) -> bool:
        config = self._plan.config
        run = run | {
            "config": config.model_dump(mode="json", by_alias=True),
            "config_text": config_text(config),
            "spec": self._plan.spec.model_dump(mode="json"),
            "fingerprint": self._plan.fingerprint,
        }
        askers: list[Any] = [partial(self._ask, shard) for shard in shards if config.checkpoint.replay]
        workers: dict[str, Worker[Any]] = {"learner": learner} | {f"actor-{a.id.number}": a for a in actors}
        sources: dict[str, Any] = {name: partial(self._ask, worker) for name, worker in workers.items()}

        def written(name: str, part: Part) -> None:
            if name == "learner":
                self._learner_being_stored = part

        try:
            self._checkpoints.write(run, sources | parts, askers, written)
            assert self._learner_being_stored is not None
            values, arrays = self._learner_being_stored.read(POLICY)
        except WorkerLost:
            return False
        finally:
            self._learner_being_stored = None
        self._policies.note_returns(run["returns_seen"])
        self._policies.offer(Weights(tuple(values["version"]), under(POLICY, arrays)))
        return True

    def _restore(self, worker: Worker[Any]) -> None:
        if worker.id.role == "learner" and (part := self._learner_being_stored) is not None:
            with contextlib.suppress(Damaged):  # That checkpoint has been given up since.
                return restore_snapshot(partial(self._ask, worker), part)
        with self._reopening:
            checkpoint = self._checkpoints.newest
        try:
            self._restore_from(checkpoint, worker)
        except Damaged as error:
            if worker.id.role == "replay":
                self._tell(
                    f"The checkpoint is damaged: {error}. {worker} starts without the rest of its data."
                )
                with contextlib.suppress(UsageError):  # Later checkpoints must not share the damaged files.
                    self._reopen(lambda _: None)
                return
            try:
                self._restore_from(self._reopen(self._tell), worker)
            except UsageError as second:
                raise RunError(str(second)) from None

    def _reopen(self, tell: Callable[[str], None]) -> Checkpoint | None:
        """As a job of the writer, since a checkpoint that is half written looks damaged."""

        def reopen() -> Checkpoint | None:
            with self._reopening:
                return self._checkpoints.open(tell)

        return self._writer.submit(reopen).result()

    def _restore_from(self, checkpoint: Checkpoint | None, worker: Worker[Any]) -> None:
        (role, number, incarnation), config = worker.id, self._plan.config
        ask: Any = partial(self._ask, worker)
        if checkpoint is None:
            if role == "learner" and self._warm_start is not None:
                self._ask(worker, LearnerRole.warm_start, self._warm_start)
        elif role == "learner":
            part = checkpoint.file_of("learner")
            assert part is not None
            restore_snapshot(ask, part)
        elif checkpoint.run["counters"].get("simulator_changes", 0) != self._simulator_changes:
            return
        elif role == "replay":
            if (snapshot := checkpoint.part(f"replay-{number}")) is not None:
                self._ask(worker, ShardRole.restore, snapshot.values)
            for segment, members in checkpoint.segments_of(number, config.replay.shards):
                restore_segment(ask, segment, members)
        elif role == "actor" and incarnation == checkpoint.run["counters"]["lives"].get(f"actor-{number}"):
            before, now = migrated_settings(checkpoint.run["config"]), flatten(config.to_dict())
            part = checkpoint.file_of(f"actor-{number}")
            if part is not None and all(before.get(key) == now[key] for key in _ACTOR_KEYS):
                restore_snapshot(ask, part)

"""The roles of a run, and the host that passes calls on to the worker who plays one."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from raybow.common.messages import SharedWeights, Weights
from raybow.common.utils.children import processor_seconds
from raybow.runtime.builders import build_worker
from raybow.settings.plan import Plan
from raybow.store.transfer import WorkerFiles

if TYPE_CHECKING:
    from raybow.actors.actor import Actor
    from raybow.actors.evaluation.evaluator import Evaluator
    from raybow.actors.inference.protocol import InferenceRole
    from raybow.actors.inference.worker import Inference
    from raybow.actors.protocol import ActorRole, EvaluatorRole
    from raybow.learner.learner import Learner
    from raybow.learner.protocol import LearnerRole
    from raybow.replay.protocol import ShardRole
    from raybow.replay.shard import Shard

    # This makes mypy check each class against its role's protocol.
    _Classes = tuple[Learner, Shard, Inference, Actor, Evaluator]

    def _cast(workers: _Classes) -> tuple[LearnerRole, ShardRole, InferenceRole, ActorRole, EvaluatorRole]:
        return workers


Role = Literal["learner", "replay", "inference", "actor", "evaluator"]


class WorkerId(NamedTuple):
    """Names one worker, such as actor 3. `incarnation` counts the earlier workers in that place."""

    role: Role
    number: int
    incarnation: int


class Host:
    """Holds one worker, and passes calls on to it. `start` comes first."""

    def __init__(
        self, plan: Plan, worker_id: WorkerId, share: Callable[[Weights], SharedWeights], *, inline: bool
    ) -> None:
        self._plan, self._id, self._share, self._inline = plan, worker_id, share, inline
        self._worker: Any = None

    def call(self, method: str, *args: Any) -> Any:
        """A report with a field `processor_seconds` gets the processor time that the call has taken."""
        started = processor_seconds()
        answer = getattr(self if hasattr(self, method) else self._worker, method)(*args)
        if hasattr(answer, "processor_seconds"):
            return answer._replace(processor_seconds=processor_seconds() - started)
        return answer

    def start(self) -> dict[str, Any]:
        """Builds the worker, and returns the facts that the status shows of it."""
        self._worker = WorkerFiles(build_worker(self._plan, self._id, self._share, inline=self._inline))
        return {"pid": os.getpid(), "device": getattr(self._worker, "device", "CPU:0")}

    def ping(self) -> None:
        """That it answers shows that the worker is alive, and any thread of its own too."""
        if hasattr(self._worker, "ping"):
            self._worker.ping()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

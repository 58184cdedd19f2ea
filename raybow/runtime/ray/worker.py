"""A worker as a Ray actor, and the handles by which other processes reach it and its weights."""

import functools
import os
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from raybow.common.errors import RaybowError
from raybow.common.messages import Weights, WorkerLost
from raybow.common.remote import Answer, Args
from raybow.common.tensorflow.startup import import_tensorflow_aloud
from raybow.common.utils import heartbeat
from raybow.runtime.cluster.shipment import Shipment, load_plan, unpack
from raybow.runtime.roles import Host, WorkerId
from raybow.settings.plan import Plan

_MAX_HEARTBEAT_PERIOD_SECONDS = 1.0


class RayRemote(NamedTuple):
    handle: Any

    def call(self, method: Callable[[Any, *Args], Answer], *args: *Args) -> Future[Answer]:
        answer: Future[Any] = Future()

        def translate(done: Future[Any]) -> None:
            error = done.exception()
            result = done.result() if error is None else None
            if isinstance(result, _Raised):
                answer.set_exception(result.error)
            elif isinstance(error, RayTaskError):  # The worker could not even read the call.
                answer.set_exception(RuntimeError(str(error)))
            elif error is not None:
                answer.set_exception(WorkerLost(str(error)))
            else:
                answer.set_result(result)

        self.handle.call.remote(method.__name__, *args).future().add_done_callback(translate)
        return answer


class _Raised(NamedTuple):
    """An error as a plain answer. Ray would wrap it in its own frames, and not every error can be pickled."""

    error: Exception


class _StoredWeights(NamedTuple):
    """Ray copies an object to a node once, and the workers there share that copy."""

    version: tuple[int, int]
    reference: Any
    timeout_seconds: float

    def fetch(self) -> Weights:
        try:
            return ray.get(self.reference, timeout=self.timeout_seconds)
        except RayError as error:
            raise WorkerLost(str(error)) from None


def share(plan: Plan, weights: Weights) -> _StoredWeights:
    return _StoredWeights(weights.version, ray.put(weights), plan.config.supervision.hang_seconds / 2)


class WorkerContext(NamedTuple):
    """The plan, and what it needs to load as it did in the driver."""

    pickled_plan: bytes
    folders: list[Path]
    working_directory: Path


@ray.remote
class RayWorker:
    def __init__(
        self, worker_id: WorkerId, context: WorkerContext, shipment: Shipment | None, relay: Any
    ) -> None:
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves a worker without a GPU seeing them all.
        self._given = worker_id, context, shipment
        self._host: Host | None = None
        self._beat = functools.partial(relay.beat.remote, worker_id)
        self._beat_seconds = _MAX_HEARTBEAT_PERIOD_SECONDS

    def call(self, method: str, *args: Any) -> Any:
        try:
            self._host = self._host or self._set_up()
            with heartbeat.sent_by(self._beat, self._beat_seconds):
                result = self._host.call(method, *args)
        except RaybowError as error:
            return _Raised(error)
        except Exception:
            return _Raised(RuntimeError(traceback.format_exc().rstrip()))
        if method == "start":
            result |= {
                "node": ray.get_runtime_context().get_node_id(),
                "address": ray.util.get_node_ip_address(),
                "gpus": len(ray.get_gpu_ids()),
            }
            if (
                result["gpus"]
                and self._given[0].role in ("learner", "inference")
                and "GPU" not in result["device"]
            ):
                from raybow.common.tensorflow.gpu import why_no_gpu

                result["no_gpu"] = why_no_gpu()
        return result

    def _set_up(self) -> Host:
        worker_id, context, shipment = self._given
        root = Path("/")
        if shipment is not None:
            here = ray.get_runtime_context()
            root = unpack(shipment, Path(here.get_temp_dir(), here.get_session_name()))
        plan = load_plan(*context, root)
        self._given = worker_id, context, None  # Frees the shipment.
        if worker_id.role == "evaluator" and plan.config.eval.time_share is None:
            os.nice(4)  # Training comes first, but evaluation must not starve on a crowded machine.
        if worker_id.role != "actor" or not plan.config.actors.central:
            import_tensorflow_aloud()
        self._beat_seconds = min(self._beat_seconds, plan.config.supervision.hang_seconds / 10)
        return Host(plan, worker_id, functools.partial(share, plan), inline=False)

"""Makes each worker a Ray actor. Nothing else in raybow calls Ray's task API."""

import os
import traceback
from concurrent.futures import Future
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from raybow.common.errors import RaybowError, UsageError
from raybow.common.messages import Remote, Weights, WorkerLost
from raybow.runtime.roles import Host, Post
from raybow.settings.resolve import Plan


class RayBackend:
    """Workers ask for no CPUs, so any number of them share the cores that there are."""

    inline = False

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        has_gpu = ray.cluster_resources().get("GPU", 0) >= 1
        if plan.config.learner.gpu is True and not has_gpu:
            raise UsageError("learner.gpu is true, but Ray sees no GPU. Set it to auto to learn on the CPU.")
        self._learner_gpus = int(has_gpu and plan.config.learner.gpu is not False)

    def spawn(self, post: Post) -> Remote:
        gpus = self._learner_gpus if post.role == "learner" else 0
        return RayRemote(_Worker.options(num_cpus=0, num_gpus=gpus).remote(self._plan, post))  # type: ignore[attr-defined]

    def kill(self, remote: Any) -> None:
        ray.kill(remote.handle)


class RayRemote(NamedTuple):
    handle: Any

    def call(self, method: str, *args: Any) -> Future[Any]:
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

        self.handle.call.remote(method, *args).future().add_done_callback(translate)
        return answer


class _Raised(NamedTuple):
    """An error as a plain answer. Ray would wrap it in its own frames, and not every error can be pickled."""

    error: Exception


class _StoredWeights(NamedTuple):
    version: tuple[int, int]
    reference: Any

    def fetch(self) -> Weights:
        try:
            return ray.get(self.reference)
        except RayError as error:
            raise WorkerLost(str(error)) from None


def _share(weights: Weights) -> _StoredWeights:
    return _StoredWeights(weights.version, ray.put(weights))


@ray.remote
class _Worker:
    def __init__(self, plan: Plan, post: Post) -> None:
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves a worker without a GPU seeing them all.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")  # A worker's output goes to the run's logs.
        if post.role == "evaluator":
            os.nice(4)  # Training comes first, but on a crowded machine it must not starve.
        self._host = Host(plan, post, _share, inline=False)

    def call(self, method: str, *args: Any) -> Any:
        try:
            result = self._host.call(method, *args)
        except RaybowError as error:
            return _Raised(error)
        except Exception:
            return _Raised(RuntimeError(traceback.format_exc().rstrip()))
        if method == "start":
            result |= {"node": ray.get_runtime_context().get_node_id(), "gpus": len(ray.get_gpu_ids())}
        return result

"""What the driver needs of whatever runs the workers, and the backend of `--inline`."""

from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

from raybow.common.errors import RunError, UsageError
from raybow.common.messages import SharedWeights, Weights
from raybow.common.remote import Answer, Args, Remote
from raybow.common.utils.executors import OnTheSpot
from raybow.runtime.roles import Host, Role, WorkerId
from raybow.settings.plan import Plan


class BackendLost(RunError):
    """What runs the workers has died, and all of them with it."""


class Backend:
    """The defaults are for one machine that has room for every worker."""

    inline = False
    """Whether a call has run by the time that it returns."""
    cluster = False
    """Whether workers may be on other machines, which come and go."""

    def spawn(self, worker_id: WorkerId) -> Remote[Any] | None:
        """Returns `None` while there is no room for the worker."""
        raise NotImplementedError

    def kill(self, worker_id: WorkerId, *, lost: bool = False) -> None:
        """With `lost`, the worker has failed, and its node may have failed too."""

    def share(self, weights: Weights) -> SharedWeights:
        """Makes weights available to workers. The driver owns them, so they outlive every worker."""
        return share_inline(weights)

    def require_alive(self) -> None:
        """Raises `BackendLost` if the backend has died."""

    def heartbeats(self) -> Iterable[WorkerId]:
        """The workers that have made progress on a long order since the last call."""
        return ()

    def refresh(self) -> None:
        """Takes note of the nodes that have come and gone."""

    def workers_per_core(self, worker_id: WorkerId) -> float:
        """How crowded that worker's node is."""
        return 1.0

    def has_room(self, role: Role) -> bool:
        """Whether `actors.count=auto` may add a worker."""
        return False

    def ask_for_room(self, workers: list[WorkerId]) -> None:
        """Tells an autoscaler that these workers, and no others, wait for room."""

    def shortage(self, role: Role) -> tuple[str, str]:
        """Why `spawn` has found no room, and what to do about it."""
        raise NotImplementedError

    def exclude_node(self, worker_id: WorkerId, error: UsageError, proven: Container[str | None]) -> bool:
        """Called when a worker could not start. Returns whether its node is at fault, and is now excluded.

        The `proven` nodes have run the environment before, so there its server may just be restarting.
        """
        return False


class InlineBackend(Backend):
    inline = True

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def spawn(self, worker_id: WorkerId) -> Remote[Any]:
        return InlineRemote(Host(self._plan, worker_id, share_inline, inline=True).call)


class InlineRemote:
    def __init__(self, call: Callable[..., Any]) -> None:
        """`call` gets a method's name and its arguments."""
        self._call = call

    def call(self, method: Callable[[Any, *Args], Answer], *args: *Args) -> Future[Answer]:
        return OnTheSpot().submit(self._call, method.__name__, *args)


class _HeldWeights(NamedTuple):
    version: tuple[int, int]
    weights: Weights

    def fetch(self) -> Weights:
        return self.weights


def share_inline(weights: Weights) -> SharedWeights:
    return _HeldWeights(weights.version, weights)

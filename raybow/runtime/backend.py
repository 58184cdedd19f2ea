"""Where workers live. This backend keeps them all in the driver's process."""

from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from raybow.common.errors import RunError, UsageError
from raybow.common.messages import SharedWeights, Weights
from raybow.common.remote import Answer, Args, Remote
from raybow.common.utils.executors import OnTheSpot
from raybow.runtime.roles import Host, Role, WorkerId
from raybow.settings.resolve import Plan


class BackendLost(RunError):
    """What runs the workers has died, and all of them with it."""


class Backend(Protocol):
    inline: bool
    """Whether a call has run by the time that it returns."""
    cluster: bool
    """Whether workers may be on other machines, which come and go."""

    def spawn(self, worker_id: WorkerId) -> Remote[Any] | None:
        """Returns `None` while there is no room for the worker."""

    def kill(self, worker_id: WorkerId, *, lost: bool = False) -> None:
        """With `lost`, the worker has failed, and its node may have."""

    def share(self, weights: Weights) -> SharedWeights:
        """From the driver, so they outlive every worker."""

    def require_alive(self) -> None:
        """Raises `BackendLost` if it is not."""

    def heartbeats(self) -> Iterable[WorkerId]:
        """The workers that have got on with a long order since the last call."""

    def refresh(self) -> None:
        """Takes note of the nodes that have come and gone."""

    def workers_per_core(self, worker_id: WorkerId) -> float:
        """How crowded that worker's node is."""

    def has_room(self, role: Role) -> bool: ...

    def ask_for_room(self, workers: list[WorkerId]) -> None:
        """Tells an autoscaler of these workers, and of no others."""

    def shortage(self, role: Role) -> tuple[str, str]:
        """Why there is no room, and what to do about it."""

    def exclude_node(self, worker_id: WorkerId, error: UsageError, proven: Container[str | None]) -> bool:
        """A worker could not start. Returns whether its node is at fault, and will get no further one.

        The `proven` nodes have run the environment before, so there its server may just be restarting.
        """


class InlineBackend:
    inline, cluster = True, False

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def spawn(self, worker_id: WorkerId) -> Remote[Any]:
        return InlineRemote(Host(self._plan, worker_id, share_inline, inline=True).call)

    def kill(self, worker_id: WorkerId, *, lost: bool = False) -> None:
        """There is no process to end."""

    def share(self, weights: Weights) -> SharedWeights:
        return share_inline(weights)

    def require_alive(self) -> None:
        """It is this process."""

    def heartbeats(self) -> Iterable[WorkerId]:
        return ()

    def refresh(self) -> None:
        """There is no other node."""

    def workers_per_core(self, worker_id: WorkerId) -> float:
        return 1.0

    def has_room(self, role: Role) -> bool:
        return False

    def ask_for_room(self, workers: list[WorkerId]) -> None:
        """There is nobody to ask."""

    def shortage(self, role: Role) -> tuple[str, str]:
        return "all workers share one process", "Run on Ray."

    def exclude_node(self, worker_id: WorkerId, error: UsageError, proven: Container[str | None]) -> bool:
        return False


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

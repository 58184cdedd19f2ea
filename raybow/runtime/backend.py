"""Where workers live. This backend keeps them all in the driver's process."""

from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from raybow.common.executors import OnTheSpot
from raybow.common.messages import Remote, SharedWeights, Weights
from raybow.runtime.roles import Host, Post
from raybow.settings.resolve import Plan


class Backend(Protocol):
    inline: bool
    """Whether a call has run by the time that it returns."""

    def spawn(self, post: Post) -> Remote: ...

    def kill(self, remote: Any) -> None: ...


class InlineBackend:
    inline = True

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def spawn(self, post: Post) -> Remote:
        return InlineRemote(Host(self._plan, post, share_inline, inline=True).call)

    def kill(self, remote: Any) -> None:
        """There is no process to end."""


class InlineRemote:
    def __init__(self, call: Any) -> None:
        self._call = call

    def call(self, method: str, *args: Any) -> Future[Any]:
        return OnTheSpot().submit(self._call, method, *args)


class _HeldWeights(NamedTuple):
    version: tuple[int, int]
    weights: Weights

    def fetch(self) -> Weights:
        return self.weights


def share_inline(weights: Weights) -> SharedWeights:
    return _HeldWeights(weights.version, weights)

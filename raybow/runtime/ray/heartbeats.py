"""Carries the workers' heartbeats to the driver.

A busy worker cannot be asked: to answer two calls at once, Ray would move both off the main thread, which
many simulators need. The driver cannot be called. So workers call a relay, and the driver polls that.
"""

from concurrent.futures import Future

import ray

from raybow.runtime.cluster.placement import Node
from raybow.runtime.ray.nodes import on_node
from raybow.runtime.roles import WorkerId


@ray.remote(num_cpus=0, max_restarts=-1)
class HeartbeatRelay:
    def __init__(self) -> None:
        self._heard: set[WorkerId] = set()

    def beat(self, worker_id: WorkerId) -> None:
        self._heard.add(worker_id)

    def take(self) -> set[WorkerId]:
        heard, self._heard = self._heard, set()
        return heard


class Heartbeats:
    def __init__(self, node: Node) -> None:
        self.relay = HeartbeatRelay.options(scheduling_strategy=on_node(node)).remote()  # type: ignore[attr-defined]
        self._poll: Future[set[WorkerId]] = self.relay.take.remote().future()

    def take(self) -> set[WorkerId]:
        """Never waits: it returns the answer to the previous poll, and sends the next."""
        if not self._poll.done():
            return set()
        answer, self._poll = self._poll, self.relay.take.remote().future()
        return set() if answer.exception() else answer.result()  # Ray restarts a relay that has died.

"""Shows the autoscaler which workers have no room, as tasks that wait for the same resources.

`request_resources` would outlive a driver that is killed, and go on costing money. It would also replace what
other programs have asked for. A task that waits does neither, and once it has room it ends at once.
"""

import time
from typing import Any

import ray

from raybow.runtime.cluster.placement import Resources
from raybow.runtime.roles import WorkerId

# The tasks may all run in turn on the first new node. So finished ones are submitted again, this often.
_PERIOD_SECONDS = 2.0


def ray_options(needs: Resources) -> dict[str, Any]:
    custom = dict(needs)
    options = {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    return options | ({"memory": custom.pop("memory")} if "memory" in custom else {}) | {"resources": custom}


class Demand:
    def __init__(self) -> None:
        self._task = ray.remote(max_retries=0)(lambda: None)
        self._waiting: dict[WorkerId, Any] = {}
        self._due_at = 0.0

    def show(self, needs: dict[WorkerId, Resources]) -> None:
        for worker_id in self._waiting.keys() - needs.keys():
            self.withdraw(worker_id)
        if not needs or time.monotonic() < self._due_at:
            return
        self._due_at, tasks = time.monotonic() + _PERIOD_SECONDS, list(self._waiting.values())
        pending = set(ray.wait(tasks, num_returns=len(tasks), timeout=0)[1] if tasks else ())
        for worker_id, resources in needs.items():
            if self._waiting.get(worker_id) not in pending:
                self._waiting[worker_id] = self._task.options(**ray_options(resources)).remote()

    def withdraw(self, worker_id: WorkerId) -> None:
        if (task := self._waiting.pop(worker_id, None)) is not None:
            ray.cancel(task)

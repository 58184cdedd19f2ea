"""Starts each worker as a Ray actor, on the node that `Placement` chooses."""

import time
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

import ray

from raybow.common.errors import UsageError
from raybow.common.messages import SharedWeights, Weights
from raybow.common.remote import Remote
from raybow.runtime.backend import Backend
from raybow.runtime.cluster.placement import Node, Placement
from raybow.runtime.cluster.shipment import folders_of, pack
from raybow.runtime.ray.demand import Demand, ray_options
from raybow.runtime.ray.health import Health
from raybow.runtime.ray.heartbeats import Heartbeats
from raybow.runtime.ray.nodes import REINSTALL, Nodes, on_node
from raybow.runtime.ray.worker import RayRemote, RayWorker, WorkerContext, share
from raybow.runtime.roles import Role, WorkerId
from raybow.settings.plan import Plan

_STEADY_SECONDS = 2.0  # Ray's count of free resources lags behind our own changes by up to this long.


class RayBackend(Backend):
    def __init__(self, plan: Plan, tell: Callable[[str], None], *, cluster: bool) -> None:
        self.cluster, self._plan = cluster, plan
        folders = folders_of(plan)
        self._context = WorkerContext(ray.cloudpickle.dumps(plan), folders, Path.cwd())
        # Packed now, so that a node that joins late gets the same code. Ray copies the object to a node once.
        ship = cluster and folders and plan.config.cluster.ship_files
        self._shipment = ray.put(pack(folders)) if ship else None
        self._placement = Placement(plan.config, plan.layout.bytes, cluster=cluster, on_gpu=plan.roles_on_gpu)
        self._demand = Demand()
        self._nodes = Nodes(tell, cluster=cluster)
        self._nodes.count_others(self._placement.held)
        self._health = Health()
        self._heartbeats = Heartbeats(next(node for node in self._nodes.alive if node.has_driver))
        self._spawned: dict[WorkerId, tuple[RayRemote, Node]] = {}
        self._changed_at = time.monotonic()

    def spawn(self, worker_id: WorkerId) -> Remote[Any] | None:
        nodes = self._nodes.alive
        if not self._nodes.settled:
            return None
        while (node := self._placement.choose(worker_id.role, nodes)) is None:
            if (actor := self._placement.to_evict(worker_id.role, nodes)) is None:
                return None
            self._end(actor)
        needs = self._placement.needs(worker_id.role, nodes)
        self._demand.withdraw(worker_id)
        shipment = None if node.has_driver else self._shipment
        handle = RayWorker.options(**ray_options(needs), scheduling_strategy=on_node(node)).remote(  # type: ignore[attr-defined]
            worker_id, self._context, shipment, self._heartbeats.relay
        )
        self._placement.take(worker_id, node, needs)
        self._spawned[worker_id], self._changed_at = (RayRemote(handle), node), time.monotonic()
        return self._spawned[worker_id][0]

    def kill(self, worker_id: WorkerId, *, lost: bool = False) -> None:
        self._demand.withdraw(worker_id)
        if worker_id in self._spawned:
            node = self._end(worker_id)
            if lost:
                self._nodes.recheck(node)

    def share(self, weights: Weights) -> SharedWeights:
        return share(self._plan, weights)

    def require_alive(self) -> None:
        self._health.require()

    def heartbeats(self) -> Iterable[WorkerId]:
        return self._heartbeats.take()

    def refresh(self) -> None:
        if self.cluster:
            self._nodes.refresh()
        watching = self.cluster or any(node.others.get("GPU") for node in self._nodes.alive)
        if watching and time.monotonic() - self._changed_at > _STEADY_SECONDS:
            self._nodes.count_others(self._placement.held)

    def workers_per_core(self, worker_id: WorkerId) -> float:
        _, node = self._spawned.get(worker_id, (None, None))  # An actor may just have been evicted.
        return 1.0 if node is None else self._placement.workers_per_core(node)

    def has_room(self, role: Role) -> bool:
        return self._nodes.settled and self._placement.choose(role, self._nodes.alive) is not None

    def ask_for_room(self, workers: list[WorkerId]) -> None:
        if self.cluster:
            needs = {
                role: self._placement.needs(role, self._nodes.alive) for role in {w.role for w in workers}
            }
            self._demand.show({worker: needs[worker.role] for worker in workers if needs[worker.role]})

    def shortage(self, role: Role) -> tuple[str, str]:
        return self._placement.shortage(role, self._nodes.alive)

    def exclude_node(self, worker_id: WorkerId, error: UsageError, proven: Container[str | None]) -> bool:
        _, node = self._spawned.get(worker_id, (None, None))
        if node is None or node.has_driver or node.id in proven:
            return False
        self._nodes.refuse(
            node,
            f"cannot start the {worker_id.role}, whose code loads on the driver's node:\n{error}\n"
            f"Add what is missing there to the cluster config's setup_commands. {REINSTALL}",
        )
        return True

    def _end(self, worker_id: WorkerId) -> Node:
        remote, node = self._spawned.pop(worker_id)
        ray.kill(remote.handle)
        self._placement.release(worker_id)
        self._changed_at = time.monotonic()
        return node

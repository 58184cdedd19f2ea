"""Follows the nodes of a cluster as they come and go, and admits those that run the driver's raybow."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raybow.common.errors import UsageError
from raybow.runtime.cluster.placement import Node, Resources
from raybow.runtime.ray.internals import Private

# No worker is placed for this long while a node has not answered: it may be the best one.
_FIRST_ANSWER_SECONDS, _LATER_ANSWER_SECONDS = 10.0, 4.0
_SILENT_SECONDS = 25.0
REINSTALL = "Run `ray up` again, which installs the checkout and runs setup_commands on every node."


class _Probe(NamedTuple):
    answer: Future[str]
    awaited_until: float
    asked_at: float  # when the node was first asked; a retry keeps it


def on_node(node: Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node.id, soft=False)


class Nodes:
    """An unfit node is an error if it was there from the start. One that joins later is left unused."""

    def __init__(self, tell: Callable[[str], None], *, cluster: bool) -> None:
        self._tell = tell
        self._cluster = cluster
        self._identify = _identifier()
        self._ours = self._identify() if cluster else ""
        self._ask = ray.remote(num_cpus=0, max_retries=0)(self._identify)
        self._alive: dict[str, Node] = {}
        self._probes: dict[Node, _Probe] = {}
        self._initial: set[Node] = set()
        self._silent: set[Node] = set()
        self._follow(first=True)
        self._initial = set(self.alive)

    @property
    def alive(self) -> list[Node]:
        return list(self._alive.values())

    @property
    def settled(self) -> bool:
        """Whether every node has answered, or has been waited for long enough."""
        return all(time.monotonic() > probe.awaited_until for probe in self._probes.values())

    def refresh(self) -> None:
        self._follow(first=False)
        for node, (answer, awaited_until, asked_at) in list(self._probes.items()):
            error = answer.exception() if answer.done() else None
            if not answer.done() or error is not None:
                if time.monotonic() - asked_at > _SILENT_SECONDS and node not in self._silent:
                    self._silent.add(node)
                    cause = error or "It gives no answer. Are all ports open between the nodes?"
                    self._tell(
                        f"Warning: node {node.name} runs no task, and gets no worker until it does. {cause}"
                    )
                if error is not None:
                    self._probe(node, awaited_until - time.monotonic(), asked_at)
                continue
            del self._probes[node]
            node.answered = True
            if answer.result() != self._ours:
                self.refuse(node, f"has {answer.result()}, and the driver has {self._ours}. {REINSTALL}")

    def count_others(self, ours: Callable[[Node], Resources]) -> None:
        """Works out what other programs have reserved. Ray's figures lag, so ours must be steady."""
        available = Private.FREE_RESOURCES.get()()
        for node in self.alive:
            held, free = ours(node), available.get(node.id, node.total)
            node.others = {k: max(0, n - free.get(k, 0) - held.get(k, 0)) for k, n in node.total.items()}

    def recheck(self, node: Node) -> None:
        """A worker was lost there. Ray takes a while to notice a lost node, so it has to answer first."""
        if not node.has_driver and node.id in self._alive and node not in self._probes:
            self._probe(node, _LATER_ANSWER_SECONDS)

    def refuse(self, node: Node, fault: str) -> None:
        if node in self._initial:
            raise UsageError(f"Node {node.name} {fault}")
        if not node.refused:
            self._tell(f"Warning: node {node.name} stays unused. It {fault}")
        node.refused = True

    def _follow(self, *, first: bool) -> None:
        here = ray.get_runtime_context().get_node_id()
        found: dict[str, Any] = {
            info["NodeID"]: info
            for info in ray.nodes()
            if info["Alive"] and (self._cluster or info["NodeID"] == here)
        }
        for gone in self._alive.keys() - found.keys():
            node = self._alive.pop(gone)
            self._probes.pop(node, None)
            self._tell(f"Node {node.name} is lost.")
        for new in sorted(found.keys() - self._alive.keys()):
            name = f"{found[new]['NodeManagerAddress']} ({new[:8]})"
            node = self._alive[new] = Node(new, name, found[new]["Resources"], has_driver=new == here)
            if node.has_driver and node.total.get("GPU"):
                node.apple_gpu = Private.ACCELERATOR_KIND.get()("GPU").__name__.startswith("Apple")
            if not first:
                self._tell(f"Node {name} has joined.")
            if not node.has_driver:
                self._probe(node, _FIRST_ANSWER_SECONDS if first else 0)

    def _probe(self, node: Node, patience_seconds: float, asked_at: float | None = None) -> None:
        node.answered, now = False, time.monotonic()
        answer = self._ask.options(scheduling_strategy=on_node(node)).remote().future()
        self._probes[node] = _Probe(answer, now + patience_seconds, asked_at or now)


def _identifier() -> Callable[[], str]:
    """The function is nested, and so pickled by value: it has to run where raybow is old or missing."""

    def identify() -> str:
        import importlib.metadata
        import importlib.util
        import zlib
        from pathlib import Path

        spec = importlib.util.find_spec("raybow")
        if spec is None or spec.origin is None:
            return "no raybow"
        # Two checkouts with the same version number may differ.
        package, checksum = Path(spec.origin).parent, 0
        for file in sorted(file for part in package.iterdir() for file in (part, *part.rglob("*.py"))):
            checksum = zlib.crc32(file.read_bytes(), checksum) if file.suffix == ".py" else checksum
        versions = [found.version for found in importlib.metadata.distributions(name="raybow")]
        return " ".join(["raybow", *versions[:1], f"(source {checksum:08x})"])

    return identify

"""Decides which node each worker goes to. It knows nothing of Ray."""

import math
from collections import Counter
from dataclasses import dataclass, field

from raybow.common.config import Config
from raybow.common.utils.memory import size_text
from raybow.runtime.roles import Role, WorkerId

Resources = dict[str, float]

# The cores that each role keeps busy. Only actors reserve theirs, so the others can always be replaced.
_CORES: dict[Role, float] = {"learner": 2, "replay": 1, "inference": 1, "evaluator": 0}
_ROUNDING = 1e-6
_GPU_PARTS = 10_000  # Ray counts no finer.


@dataclass(eq=False)
class Node:
    id: str
    name: str
    total: Resources
    has_driver: bool = False
    apple_gpu: bool = False  # which a simulator may use, and TensorFlow cannot
    answered: bool = True
    refused: bool = False
    others: Resources = field(default_factory=dict)  # taken by other programs

    @property
    def usable(self) -> bool:
        return self.answered and not self.refused


class Placement:
    """Without `cluster`, workers share the cores and the memory that there are, and only GPUs are counted."""

    def __init__(
        self, config: Config, shard_bytes: int, *, cluster: bool, on_gpu: tuple[str, ...] = ("learner",)
    ) -> None:
        """The roles `on_gpu` split `learner.gpu_share` between them."""
        self._config, self._on_gpu = config, on_gpu
        self._shard_bytes = shard_bytes
        self._cluster = cluster
        self._placed: dict[Node, dict[WorkerId, Resources]] = {}

    def needs(self, role: Role, nodes: list[Node]) -> Resources:
        """What a worker reserves."""
        needs: Resources = {"memory": self._shard_bytes} if role == "replay" else {}
        if role in ("actor", "evaluator"):
            needs = self._config.actors.resources | {"CPU": self._cores(role)}
        if role in self._on_gpu:
            gpu, share = self._config.learner.gpu, self._config.learner.gpu_share / len(self._on_gpu)
            found = any(node.total.get("GPU") and not (node.refused or node.apple_gpu) for node in nodes)
            share = math.floor(share * _GPU_PARTS + _ROUNDING) / _GPU_PARTS
            needs["GPU"] = (found if gpu == "auto" else gpu) * share
        return {name: n for name, n in needs.items() if n and (self._cluster or name == "GPU")}

    def choose(self, role: Role, nodes: list[Node]) -> Node | None:
        """The best node that has room."""
        fitting = self._fitting(role, nodes)
        if role == "actor" and self._config.actors.count == "auto" and self._count("actor"):
            fitting = [node for node in fitting if self._idle_cores(node) >= self._cores(role)]
        return min(fitting, key=lambda node: self._rank(role, node), default=None)

    def to_evict(self, role: Role, nodes: list[Node]) -> WorkerId | None:
        """An actor that has to make room for a worker without which the run cannot go on."""
        needs = self.needs(role, nodes)
        for node in self._fitting(role, nodes, ignoring="actor") if role != "actor" else ():
            for worker_id, held in reversed(self._placed.get(node, {}).items()):
                if worker_id.role == "actor" and held.keys() & needs.keys():
                    return worker_id
        return None

    def take(self, worker_id: WorkerId, node: Node, needs: Resources) -> None:
        self._placed.setdefault(node, {})[worker_id] = needs

    def release(self, worker_id: WorkerId) -> None:
        for placed in self._placed.values():
            placed.pop(worker_id, None)

    def held(self, node: Node) -> Resources:
        held: Counter[str] = Counter()
        for needs in self._placed.get(node, {}).values():
            held.update(needs)
        return dict(held)

    def workers_per_core(self, node: Node) -> float:
        return len(self._placed.get(node, {})) / max(1.0, node.total.get("CPU", 0))

    def shortage(self, role: Role, nodes: list[Node]) -> tuple[str, str]:
        """Why a worker has no room, and what to do about it."""
        if self._waits_for_the_learner(role, nodes):
            return self.shortage("learner", nodes)
        needs, usable = self.needs(role, nodes), [node for node in nodes if node.usable]
        most = {name: max((self._free(node, name) for node in usable), default=0.0) for name in needs}
        fix = {
            "learner": "Set learner.gpu to false to learn on the CPU.",
            "inference": "Set actors.inference to local.",
            "replay": "Lower replay.capacity, or split the replay over more nodes with --shards.",
        }.get(role, "Change actors.resources. The evaluator takes them too, apart from CPUs.")
        if role in ("actor", "evaluator") and "GPU" in needs:
            fix += " With learner.gpu_share, the learner leaves a part of its GPU."
        if silent := [node.name for node in nodes if not node.answered]:
            fix += f" Not answering so far: {', '.join(silent)}."
        if not needs:
            return "no node answers", "See `ray status`."
        if "GPU" in needs and not any(node.total.get("GPU") for node in nodes):
            return f"it needs {_text(needs)}, and Ray has found no GPU on any node (see `nvidia-smi`)", fix
        return f"it needs {_text(needs)} on one node, and the most that one has free is {_text(most)}", fix

    def _fitting(self, role: Role, nodes: list[Node], ignoring: Role | None = None) -> list[Node]:
        if self._waits_for_the_learner(role, nodes):
            return []
        needs = self.needs(role, nodes).items()
        return [
            node
            for node in nodes
            if node.usable and all(self._free(node, name, ignoring) >= n - _ROUNDING for name, n in needs)
        ]

    def _waits_for_the_learner(self, role: Role, nodes: list[Node]) -> bool:
        """A worker that belongs beside it could otherwise end up on another node, and stay there."""
        return role in ("replay", "inference") and not any(self._count("learner", node) for node in nodes)

    def _rank(self, role: Role, node: Node) -> tuple[float, ...]:
        """The lowest wins. By Ray's custom, a node that declares no CPU wants no work."""
        unwilling = not node.total.get("CPU")
        with_learner = self._count("learner", node)
        if role == "learner":
            return unwilling, not node.has_driver, -self._free(node, "memory")
        if role in ("replay", "inference"):
            return unwilling, not with_learner, -self._free(node, "memory")
        crowded = self._idle_cores(node) < max(self._cores(role), _ROUNDING)
        return unwilling, crowded, with_learner, self._count("actor", node), -self._idle_cores(node)

    def _free(self, node: Node, name: str, ignoring: Role | None = None) -> float:
        placed = self._placed.get(node, {}).items()
        amounts = [needs.get(name, 0) for worker_id, needs in placed if worker_id.role != ignoring]
        total = node.total.get(name, 0) - node.others.get(name, 0)
        return _free_gpus(total, amounts) if name == "GPU" else max(0.0, total - sum(amounts))

    def _cores(self, role: Role) -> float:
        return self._config.actors.resources.get("CPU", 1) if role == "actor" else _CORES[role]

    def _idle_cores(self, node: Node) -> float:
        busy = sum(self._cores(worker_id.role) for worker_id in self._placed.get(node, {}))
        return node.total.get("CPU", 0) - node.others.get("CPU", 0) - busy + _ROUNDING / 2

    def _count(self, role: Role, node: Node | None = None) -> int:
        places = self._placed.values() if node is None else [self._placed.get(node, {})]
        return sum(worker_id.role == role for placed in places for worker_id in placed)


def _free_gpus(total: float, taken: list[float]) -> float:
    """The most that one more worker can get. Ray gives no share that spans two devices."""
    devices = [min(1.0, total - number) for number in range(math.ceil(total - _ROUNDING))]
    for piece in (min(1.0, amount) for amount in taken for _ in range(math.ceil(amount))):
        fitting = [number for number, left in enumerate(devices) if left >= piece - _ROUNDING]
        if not fitting:
            return 0.0
        devices[min(fitting, key=devices.__getitem__)] -= piece
    return sum(left >= 1 - _ROUNDING for left in devices) or max(devices, default=0.0)


def _text(resources: Resources) -> str:
    return " and ".join(
        f"{size_text(n)} of memory" if name == "memory" else f"{n:.3g} {name}"
        for name, n in resources.items()
    )

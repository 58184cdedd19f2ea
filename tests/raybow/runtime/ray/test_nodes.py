"""Which nodes get workers, with a stand-in for Ray. `make test-cluster` has real ones."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from ray._private import accelerators

from raybow.common.errors import UsageError
from raybow.runtime.cluster.placement import Placement
from raybow.runtime.ray import nodes as module
from toolbox import config

HEAD, OTHER = "a" * 56, "b" * 56


class Cluster:
    def __init__(self, monkeypatch, *ids, **resources):
        self.resources = resources
        self.ids, self.time, self.told, self.probes = list(ids), 1.0, [], []
        monkeypatch.setattr(module, "ray", self)
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.time))
        self.watcher = module.Nodes(self.told.append, cluster=True)

    def usable(self):
        self.watcher.refresh()
        return [node.id for node in self.watcher.alive if node.usable]

    def answer(self, identity=None):
        self.probes[-1].set_result(identity or self.identify())

    def nodes(self):
        return [
            {"NodeID": id_, "Alive": True, "NodeManagerAddress": "host", "Resources": self.resources}
            for id_ in self.ids
        ]

    def get_runtime_context(self):
        return SimpleNamespace(get_node_id=lambda: HEAD)

    def remote(self, **options):
        def decorate(function):
            self.identify = function
            task = SimpleNamespace(remote=lambda: SimpleNamespace(future=self._probe))
            return SimpleNamespace(options=lambda **_: task)

        return decorate

    def _probe(self):
        self.probes.append(Future())
        return self.probes[-1]


def test_a_node_is_used_once_it_has_answered_and_must_answer_again_after_a_loss(monkeypatch):
    cluster = Cluster(monkeypatch, HEAD, OTHER)
    for _ in range(2):
        assert (cluster.usable(), cluster.watcher.settled) == ([HEAD], False)
        cluster.answer()
        assert (cluster.usable(), cluster.watcher.settled) == ([HEAD, OTHER], True)
        cluster.watcher.recheck(cluster.watcher.alive[1])
    cluster.ids.remove(OTHER)
    assert (cluster.usable(), cluster.watcher.settled) == ([HEAD], True)
    assert cluster.told == ["Node host (bbbbbbbb) is lost."]


def test_a_silent_node_holds_nobody_up_for_long_and_gets_one_warning(monkeypatch):
    cluster = Cluster(monkeypatch, HEAD, OTHER)
    cluster.time += 30
    assert (cluster.usable(), cluster.usable(), cluster.watcher.settled) == ([HEAD], [HEAD], True)
    (warning,) = cluster.told
    assert "Are all ports open" in warning


def test_another_raybow_ends_a_start_but_on_a_late_node_is_only_left_unused(monkeypatch):
    cluster = Cluster(monkeypatch, HEAD, OTHER)
    cluster.answer("no raybow")
    with pytest.raises(UsageError, match="has no raybow, and the driver has raybow"):
        cluster.usable()

    cluster = Cluster(monkeypatch, HEAD)
    cluster.ids.append(OTHER)
    cluster.usable()
    cluster.answer("no raybow")
    assert cluster.usable() == [HEAD]
    assert "stays unused" in cluster.told[-1]


@pytest.mark.parametrize(
    ("mac", "setting", "needs"), [(True, "auto", {}), (True, True, {"GPU": 1}), (False, "auto", {"GPU": 1})]
)
def test_the_learner_takes_a_macs_gpu_only_if_told_to(monkeypatch, mac, setting, needs):
    """A learner that holds a GPU and cannot use it gets a warning."""
    monkeypatch.setattr(accelerators.AppleGPUAcceleratorManager, "_is_apple_silicon", lambda: mac)
    monkeypatch.setattr(accelerators.AppleGPUAcceleratorManager, "_is_metal_gpu_available", lambda: mac)
    monkeypatch.setattr(accelerators.get_accelerator_manager_for_resource, "__dict__", {})  # Ray's cache
    nodes = Cluster(monkeypatch, HEAD, CPU=8, GPU=1).watcher.alive
    assert Placement(config(learner__gpu=setting), 0, cluster=False).needs("learner", nodes) == needs

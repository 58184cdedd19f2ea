"""The checkpointer's threads, with real shards and files in this process."""

import contextlib
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from raybow.common.messages import Snapshot, WorkerLost
from raybow.runtime.backend import InlineRemote
from raybow.runtime.checkpointer import Checkpointer
from raybow.runtime.clock import Clock
from raybow.runtime.roles import WorkerId
from raybow.runtime.supervision.worker import Worker
from raybow.store.checkpoints import Checkpoints
from raybow.store.transfer import WorkerFiles
from toolbox import SPEC, config, numbered_chunk, shard

RUN = {"counters": {"lives": {}}, "returns_seen": None}
SECONDS = 60  # Only a test that fails waits for so long.


class Learner:
    def __init__(self, updates=0):
        self.updates = updates

    def snapshot(self):
        return Snapshot({"version": [0, self.updates]}, {})

    def restore(self, snapshot):
        self.updates = snapshot.values["version"][1]


class Gate:
    """Holds up whoever comes, until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        assert self.opened.wait(2 * SECONDS)


def worker(role, target, before=lambda: None):
    made = Worker(WorkerId(role, 0, 0), Clock(), [])
    made.remote = InlineRemote(lambda method, *args: before() or getattr(WorkerFiles(target), method)(*args))
    return made


def filled(*firsts):
    replay = shard(100)
    for first in firsts:
        replay.insert(numbered_chunk(first, 10), np.ones(10))
    return replay


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def told():
    return []


@pytest.fixture
def checkpointer(tmp_path, gate, told):
    """It has stored a learner of 1 update, and a shard of 10 transitions."""
    plan = SimpleNamespace(config=config(), spec=SPEC, fingerprint=())
    policies = SimpleNamespace(offer=lambda weights: None, note_returns=lambda seen: None)
    made = Checkpointer(plan, Checkpoints(tmp_path), policies, None, told.append, background=True)
    with contextlib.closing(made):
        assert made.checkpoint(RUN, worker("learner", Learner(1)), [worker("replay", filled(0))], []).result()
        yield made
        gate.opened.set()


def test_no_replacement_waits_for_a_running_checkpoint(checkpointer, gate):
    slow = worker("replay", filled(0, 10), before=gate)
    running = checkpointer.checkpoint(RUN, worker("learner", Learner(2)), [slow], [])
    assert gate.reached.wait(SECONDS)
    learner, replay = Learner(), filled()
    for role, target in {"actor": None, "evaluator": None, "learner": learner, "replay": replay}.items():
        checkpointer.restore(worker(role, target)).result(SECONDS)
    assert not running.done()
    assert (learner.updates, replay.stats().size) == (2, 10)  # That checkpoint has the learner already.
    gate.opened.set()
    assert running.result()


def test_no_replacement_waits_for_a_shard_that_is_being_filled(checkpointer, gate):
    checkpointer.restore(worker("replay", filled(), before=gate))
    assert gate.reached.wait(SECONDS)
    checkpointer.restore(worker("learner", learner := Learner())).result(SECONDS)
    assert learner.updates == 1


def test_a_checkpoint_that_loses_a_worker_stores_nothing(checkpointer, tmp_path):
    def die():
        raise WorkerLost

    dying = worker("replay", None, before=die)
    assert not checkpointer.checkpoint(RUN, worker("learner", Learner(2)), [dying], []).result()
    assert len(list(tmp_path.glob("checkpoints/0*"))) == 1
    checkpointer.restore(worker("learner", learner := Learner())).result()
    assert learner.updates == 1


def test_a_replacement_falls_back_from_a_checkpoint_that_was_damaged_since(checkpointer, tmp_path, told):
    checkpointer.checkpoint(RUN, worker("learner", Learner(2)), [worker("replay", filled(0))], []).result()
    (tmp_path / "checkpoints/00000002/learner.npz").write_text("damaged")
    checkpointer.restore(worker("learner", learner := Learner())).result(SECONDS)
    assert learner.updates == 1
    assert "Falling back to checkpoint 00000001" in told[0]

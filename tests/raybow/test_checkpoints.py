import errno
import itertools
import json
import os
import shutil
import weakref

import numpy as np
import pytest

from raybow import RunError, UsageError
from raybow.common.messages import Snapshot
from raybow.store.checkpoint import manifest_bytes
from raybow.store.checkpoints import Checkpoints
from raybow.store.transfer import Token, WorkerFiles, restore_segment, stored_chunks
from strangers import plant
from toolbox import numbered_chunk, shard, transitions


def asker(worker, *, far=False, calls=None):
    """A `far` worker is on a machine that does not see the run's directory."""

    def ask(method, *args):
        name = method.__name__
        if calls is not None:
            calls.append(name)
        return (
            False if far and name in ("sees", "read_segment") else getattr(WorkerFiles(worker), name)(*args)
        )

    return ask


class World:
    """Two shards and a learner, all of whose state follows from the number of rounds so far."""

    def __init__(self):
        self.shards = [shard(15, index=index) for index in range(2)]
        self.rounds = 0

    def advance(self):
        for index, replay in enumerate(self.shards):
            first = 100 * self.rounds + 10 * index
            replay.insert(numbered_chunk(first, 5), np.arange(first, first + 5) + 1.0)
        self.rounds += 1
        return self

    def save(self, checkpoints):
        learner = Snapshot({}, {"weights": np.full(3, self.rounds)})
        asks = [asker(self.shards[0]), asker(self.shards[1], far=True)]
        checkpoints.write({"rounds": self.rounds}, {"learner": learner}, asks)


def stored_numbers(checkpoint, shards=2):
    numbers = [[] for _ in range(shards)]
    for index in range(shards):
        for stored in itertools.chain(
            *itertools.starmap(stored_chunks, checkpoint.segments_of(index, shards))
        ):
            np.testing.assert_array_equal(stored.masses, stored.chunk.items["r_t"] + 1)
            numbers[index] += transitions(stored.chunk).s_tm1["observation"].ravel().tolist()
    return numbers


def open_whole(directory, messages=None):
    """Opens the newest checkpoint, checks that all its parts belong together, and returns its round."""
    checkpoint = Checkpoints(directory).open(pytest.fail if messages is None else messages.append)
    rounds = checkpoint.run["rounds"]
    assert checkpoint.part("learner").arrays["weights"].tolist() == [rounds] * 3
    assert stored_numbers(checkpoint) == [
        [100 * r + 10 * index + i for r in range(max(0, rounds - 3), rounds) for i in range(5)]
        for index in range(2)
    ]
    return rounds


@pytest.fixture
def world(tmp_path):
    """Has written four checkpoints."""
    world, checkpoints = World(), Checkpoints(tmp_path)
    for _ in range(4):
        world.advance().save(checkpoints)
    return world


def reopened(directory):
    checkpoints = Checkpoints(directory)
    checkpoints.open(lambda _: None)
    return checkpoints


def test_two_are_kept_and_each_chunk_is_written_once(tmp_path, world):
    root = tmp_path / "checkpoints"
    before = {path.name: path.stat().st_mtime_ns for path in root.glob("replay/*")}
    world.advance().save(reopened(tmp_path))
    after = {path.name: path.stat().st_mtime_ns for path in root.glob("replay/*")}
    assert sorted(path.name for path in root.iterdir()) == ["00000004", "00000005", "replay"]
    assert [len(before), len(after), len(before.items() & after.items())] == [8, 8, 6]
    assert open_whole(tmp_path) == 5


def test_a_writer_cut_at_any_step_leaves_a_whole_state(tmp_path, world, monkeypatch):
    """Before each call that changes the disk, a copy is taken: what a crash just then would leave."""
    cuts = []

    def copying(real):
        def call(*args, **kwargs):
            with monkeypatch.context() as patch:
                for name, function in originals.items():
                    patch.setattr(os, name, function)
                cuts.append(tmp_path / f"cut-{len(cuts)}")
                shutil.copytree(tmp_path / "checkpoints", cuts[-1] / "checkpoints")
            return real(*args, **kwargs)

        return call

    checkpoints = reopened(tmp_path)
    originals = {name: getattr(os, name) for name in ("mkdir", "fsync", "replace", "unlink", "rmdir")}
    with monkeypatch.context() as patch:
        for name, function in originals.items():
            patch.setattr(os, name, copying(function))
        world.advance().save(checkpoints)

    rounds = [open_whole(cut, messages=[]) for cut in cuts]
    assert len(cuts) > 30
    assert rounds == sorted(rounds)
    assert set(rounds) == {4, 5}
    world.advance()
    for cut in cuts:  # What the crash left does not get in the next writer's way.
        world.save(reopened(cut))
        assert open_whole(cut) == 6
        assert len(list(cut.glob("checkpoints/0*"))) == 2


@pytest.mark.parametrize("writes_that_fit", range(6))
def test_a_full_disk_keeps_the_last_good_checkpoint(tmp_path, world, monkeypatch, writes_that_fit):
    before, writes, replace = set(tmp_path.rglob("*")), itertools.count(), os.replace

    def filling(*args):
        if next(writes) >= writes_that_fit:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*args)

    monkeypatch.setattr(os, "replace", filling)
    with pytest.raises(RunError, match="the disk is full"):
        world.advance().save(reopened(tmp_path))
    assert set(tmp_path.rglob("*")) == before
    assert open_whole(tmp_path) == 4


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [flip, lambda path: path.write_bytes(b""), os.remove])
@pytest.mark.parametrize(
    "victim",
    ["00000004/manifest.json", "00000004/learner.npz", "00000004/replay-1.npz", "replay/00000004-*-0.npz"],
)
def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, world, harm, victim):
    harm(next(tmp_path.glob(f"checkpoints/{victim}")))
    messages = []
    assert open_whole(tmp_path, messages) == 3
    assert "00000004 is damaged" in messages[0]
    assert "Falling back to checkpoint 00000003" in messages[0]


def test_damage_to_replay_that_both_share_costs_only_that_part(tmp_path, world):
    flip(next(tmp_path.glob("checkpoints/replay/00000003-*-0.npz")))
    messages = []
    checkpoint = Checkpoints(tmp_path).open(messages.append)
    assert (checkpoint.run["rounds"], [len(numbers) for numbers in stored_numbers(checkpoint)]) == (
        4,
        [10, 15],
    )
    assert "without that part of the replay" in messages[0]


def test_with_none_whole_nothing_is_touched(tmp_path, world):
    for path in tmp_path.glob("checkpoints/*/learner.npz"):
        flip(path)
    with pytest.raises(UsageError, match="No whole checkpoint"):
        reopened(tmp_path)


def test_a_later_format_is_refused(tmp_path, world):
    path = tmp_path / "checkpoints/00000004/manifest.json"
    body = json.loads(path.read_text())
    del body["checksum"]
    path.write_bytes(manifest_bytes(body | {"format": 99}))
    with pytest.raises(UsageError, match="format 99"):
        reopened(tmp_path)


@pytest.mark.parametrize("shards", [1, 3])
def test_chunks_are_dealt_evenly_to_another_number_of_shards(tmp_path, world, shards):
    checkpoint = reopened(tmp_path).newest
    dealt = stored_numbers(checkpoint, shards)
    assert sorted(itertools.chain(*dealt)) == sorted(itertools.chain(*stored_numbers(checkpoint)))
    assert all(numbers == sorted(numbers) and len(numbers) == 30 // shards for numbers in dealt)


def test_chunks_are_fetched_in_small_requests_and_held_a_segment_at_a_time(tmp_path):
    replay, handed_out, held, requests = shard(500), [], [], []
    for first in range(0, 500, 5):
        replay.insert(numbered_chunk(first, 5), np.arange(first, first + 5) + 1.0)

    def ask(method, *args):
        answer = asker(replay, far=True)(method, *args)
        if method.__name__ == "sees":
            return answer
        if method.__name__ == "snapshot":
            return answer._replace(values=answer.values | {"chunk_bytes": 2**18})
        handed_out.extend(weakref.ref(chunk.items["r_t"]) for chunk in answer.values())
        held.append(sum(ref() is not None for ref in handed_out))
        requests.append(len(answer))
        return answer

    Checkpoints(tmp_path).write({}, {}, [ask])
    assert (max(requests), max(held)) == (2, 16)
    assert stored_numbers(reopened(tmp_path).newest, shards=1) == [list(range(500))]


@pytest.mark.parametrize("far", [False, True])
def test_chunks_pass_the_driver_only_for_a_shard_that_cannot_see_the_files(tmp_path, far):
    replay, copy, calls = World().advance().shards[0], shard(15), []
    Checkpoints(tmp_path).write({}, {}, [asker(replay, far=far, calls=calls)])
    for segment in reopened(tmp_path).newest.segments_of(0, 1):
        restore_segment(asker(copy, far=far, calls=calls), *segment)
    np.testing.assert_equal(copy.snapshot().arrays, replay.snapshot().arrays)
    assert ("export" in calls, "load" in calls) == (far, far)


def test_a_worker_does_not_take_another_runs_folder_at_the_same_path_for_the_store(tmp_path):
    (tmp_path / "token").write_bytes(b"theirs")
    assert not WorkerFiles(None).sees(Token(tmp_path / "token", b"ours"))
    assert not WorkerFiles(None).sees(Token(tmp_path / "absent", b"ours"))


def test_other_peoples_files_are_neither_pruned_nor_taken_for_checkpoints(tmp_path, world):
    root = tmp_path / "checkpoints"
    shutil.copytree(root / "00000003", root / "20260101")
    shutil.copytree(root / "00000003", tmp_path / "archived")
    (root / "00000001").symlink_to(tmp_path / "archived")
    names = ["00000003/notes.txt", "00000005/model.pt", "00000099/model.pt", "1000/manifest.json", "7"]
    strangers = plant(root, *names, "replay/buffer.npz", "replay/00000006-notes.txt", "replay/old/a.npz")
    strangers |= {path: path.read_bytes() for path in (*root.glob("20260101/*"), *root.glob("00000001/*"))}
    for rounds in 5, 6, 7:
        assert open_whole(tmp_path) == rounds - 1
        world.advance().save(reopened(tmp_path))
    with pytest.raises(TypeError):
        reopened(tmp_path).write({}, {}, [None])
    assert {path: path.read_bytes() for path in strangers} == strangers
    assert [path.name for path in root.glob("00000003/*")] == ["notes.txt"]
    assert sorted(path.parent.name for path in root.glob("0000000[2-9]/learner.npz")) == [
        "00000007",
        "00000008",
    ]


def test_a_part_that_the_run_would_not_know_as_its_own_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="names"):
        Checkpoints(tmp_path).write({}, {"novelty": Snapshot({}, {})}, [])

"""Runs under a storage URI, on fsspec's file systems for a folder and for memory."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import raybow
from raybow.store import lease, remote_directory
from raybow.store.checkpoints import Checkpoints
from raybow.store.locations import for_reading, for_writing
from raybow.store.mirror import Mirror
from raybow.store.names import is_own
from strangers import STRANGERS, plant
from toolbox import SMALL, metrics, status, wait_for
from toy_envs import Signpost

pytestmark = pytest.mark.recovery


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(remote_directory, "PERIOD_SECONDS", 0.05)
    return tmp_path / "cache"


def mirror_of(local, remote):
    mirror = Mirror(fsspec.filesystem("file"), str(remote), local)
    mirror.create()
    return mirror


def test_a_run_resumes_from_its_uri_on_a_machine_that_has_nothing_of_it(tmp_path, cache):
    uri, seen = f"memory://{tmp_path.name}/run", []

    def look(row):
        if row["phase"] == "warmup":
            wait_for(lambda: fsspec.filesystem("memory").exists(f"{uri}/status.json"))
            with for_reading(uri) as run:
                seen.append(run.read_status()["state"])

    settings = SMALL | {"checkpoint.period_seconds": 0.2}
    run = raybow.train(env=Signpost, steps=1_500, out=uri, inline=True, overrides=settings, callback=look)
    assert (run.directory, seen[0] in ("starting", "running")) == (uri, True)
    assert not [path for path in cache.rglob("[!.]*") if path.is_file()]
    with pytest.raises(raybow.UsageError, match="already holds a run"):
        raybow.train(env=Signpost, out=uri)

    shutil.rmtree(cache)
    assert raybow.resume(uri, env=Signpost, steps=2_000, inline=True).updates > run.updates
    assert raybow.evaluate(uri, env=Signpost, episodes=2).mean == 10
    assert "finished" in raybow.report(uri, out=tmp_path / "a.html").read_text()
    fsspec.filesystem("memory").get(uri, str(tmp_path / "fetched"), recursive=True)
    assert len(metrics(tmp_path / "fetched", "warmup")) == 1
    assert len(list(tmp_path.glob("fetched/checkpoints/*/manifest.json"))) == 2


def test_an_upload_cut_at_any_step_leaves_a_whole_checkpoint(tmp_path):
    local, remote = tmp_path / "local", tmp_path / "remote"
    mirror, numbers, told = mirror_of(local, remote), [], []
    raybow.train(env=Signpost, steps=500, out=local, inline=True, overrides=SMALL | {"replay.capacity": 400})
    mirror.upload(lambda: None)
    raybow.resume(local, env=Signpost, steps=1_500, inline=True)

    def before_each_change():
        if not numbers:  # A slow upload's checkpoints are pruned while it goes on.
            shutil.move(local / "checkpoints", tmp_path / "pruned")
        assert numbers[-1:] == ["00000004"] or status(remote)["env_steps"] < 1_500
        numbers.append(Checkpoints(remote).open(told.append).folder.name)

    mirror.upload(before_each_change)
    assert len(set(numbers)) == 3
    assert not any("without that part" in message for message in told)
    shutil.move(tmp_path / "pruned", local / "checkpoints")
    files = [{p.relative_to(root) for p in root.rglob("[!.]*")} for root in (local, remote)]
    assert files[0] == files[1]


def test_a_live_owner_is_respected_and_a_dead_one_is_not(tmp_path):
    uri, lease = f"file://{tmp_path}/run", tmp_path / "run/owner.json"
    lease.parent.mkdir()
    lease.write_text(json.dumps({"owner": "another", "renewed": time.time()}))
    with pytest.raises(raybow.UsageError, match="in use"), for_writing(uri).owned():
        pass
    lease.write_text(json.dumps({"owner": "another", "renewed": time.time() - 61}))
    with for_writing(uri).owned():
        assert json.loads(lease.read_text())["owner"] != "another"
    assert not lease.exists()


RUN_FILES = "config.yaml", "policies/latest.npz", "checkpoints/00000002/learner.npz"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("successor_has_ended", [False, True])
@pytest.mark.parametrize(
    ("job", "asleep_in"),
    [("upload", None), ("upload", "put_file"), ("upload", "mv"), ("renew", "pipe_file"), ("renew", "mv")],
)
def test_an_owner_that_wakes_after_a_takeover_changes_nothing(
    tmp_path, monkeypatch, job, asleep_in, successor_has_ended
):
    """No clock of the sleeper's moves. It sleeps just before a call to the store, or between two rounds."""
    monkeypatch.setattr(remote_directory, "PERIOD_SECONDS", 1e6)
    root, successors, left = tmp_path / "run", contextlib.ExitStack(), {}
    plant(root, "checkpoints/00000001/manifest.json")

    def take_over():
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
            elsewhere.setattr(lease, "SECONDS", 0)
            successor = for_writing(f"file://{root}")
            successors.enter_context(successor.owned())
        for path in plant(successor.path, *RUN_FILES):
            path.write_text("the successor's")
        successors.close() if successor_has_ended else successor._upload()
        left.update(contents(root))

    def sleeping(files, *args):
        monkeypatch.setattr(LocalFileSystem, asleep_in, works)
        take_over()
        return works(files, *args)

    sleeper = for_writing(f"file://{root}")
    with successors:
        with pytest.raises(raybow.RunError, match="taken over"), sleeper.owned():
            plant(sleeper.path, *RUN_FILES)
            (sleeper.path / "checkpoints/00000001/manifest.json").unlink()
            if asleep_in:
                works = getattr(LocalFileSystem, asleep_in)
                monkeypatch.setattr(LocalFileSystem, asleep_in, sleeping)
            else:
                take_over()
            with pytest.raises((raybow.RunError, FileNotFoundError)):
                sleeper._upload() if job == "upload" else sleeper._lease.renew()
        assert contents(root) == left
        assert {left[name] for name in RUN_FILES} == {b"the successor's"}


def test_an_owner_whose_lease_ran_out_goes_on_if_nobody_took_over(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 0)
    directory = for_writing(f"file://{tmp_path}/run")
    with directory.owned():
        plant(directory.path, "config.yaml")
    assert contents(tmp_path / "run") == {"config.yaml": b"config.yaml"}


def test_training_stops_once_the_lease_is_gone(tmp_path, monkeypatch):
    def remove_lease(_):
        (tmp_path / "run/owner.json").unlink(missing_ok=True)

    with pytest.raises(raybow.RunError, match="taken over"):
        uri = f"file://{tmp_path}/run"
        raybow.train(env=Signpost, steps=10**9, out=uri, inline=True, overrides=SMALL, callback=remove_lease)


def test_a_run_creates_no_bucket(tmp_path):
    class Buckets(DirFileSystem):
        """As in s3fs, `makedirs` creates a bucket, and writing to an absent one fails."""

        protocol = "buckets"

        def __init__(self):
            super().__init__(str(tmp_path / "store"), LocalFileSystem())

    fsspec.register_implementation("buckets", Buckets, clobber=True)
    (tmp_path / "store/team").mkdir(parents=True)
    with pytest.raises(raybow.UsageError, match="bucket"), for_writing("buckets://taem/run").owned():
        pass
    with (directory := for_writing("buckets://team/run")).owned():
        plant(directory.path, "policies/best.npz")
    assert (os.listdir(tmp_path / "store"), list(contents(tmp_path / "store"))) == (
        ["team"],
        ["team/run/policies/best.npz"],
    )


@pytest.mark.parametrize("dead_owner", [False, True])
@pytest.mark.parametrize("silently", [False, True], ids=["as SMB", "as WebHDFS"])
def test_a_store_that_renames_over_no_file_is_refused(tmp_path, monkeypatch, silently, dead_owner):
    def rename(_, source, target):
        if not os.path.exists(target):
            os.rename(source, target)
        elif not silently:
            raise FileExistsError(target)

    monkeypatch.setattr(LocalFileSystem, "mv", rename)
    (root := tmp_path / "run").mkdir()
    if dead_owner:
        (root / "owner.json").write_text('{"owner": "dead", "renewed": 0}')
    before = contents(root)
    with pytest.raises(raybow.UsageError, match="does not replace"), for_writing(f"file://{root}").owned():
        pass
    assert contents(root) == before


def test_while_the_store_fails_the_run_goes_on_and_nothing_is_lost(tmp_path, cache, monkeypatch):
    def refuse(*_):
        raise PermissionError("the bucket is gone")

    directory = for_writing(f"file://{tmp_path}/run")
    monkeypatch.setattr(Mirror, "_send", refuse)
    with pytest.raises(raybow.RunError, match="could not be stored") as failure, directory.owned():
        (directory.path / "config.yaml").write_text("precious")
        assert "the bucket is gone" in wait_for(directory.take_news)[0]
    (kept,) = cache.glob("raybow/*/config.yaml")
    assert str(kept.parent) in str(failure.value)


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_run_among_other_peoples_files_touches_only_its_own(tmp_path, monkeypatch, scheme):
    root, asked = tmp_path / "project", set()
    strangers = plant(root, *STRANGERS)

    def noting(works):
        def call(files, path, *args, **kwargs):
            if isinstance(path, str) and path.startswith(str(root)):
                asked.add(Path(path))
            return works(files, path, *args, **kwargs)

        return call

    for method in "ls", "get_file", "_open":
        monkeypatch.setattr(LocalFileSystem, method, noting(getattr(LocalFileSystem, method)))
    settings = SMALL | {"checkpoint.period_seconds": 0.2}
    raybow.train(env=Signpost, steps=500, out=f"{scheme}{root}", inline=True, overrides=settings)
    raybow.resume(f"{scheme}{root}", env=Signpost, steps=1_000, inline=True)
    assert {path: path.read_bytes() for path in strangers} == strangers
    assert not asked & {*strangers, root, root / "data", root / "other-run", root / "logs/ray"}
    assert (status(root)["state"], len(list(root.glob("checkpoints/0*/manifest.json")))) == ("finished", 2)
    # A file that the run writes and does not know as its own would never reach a store.
    written = {path for path in root.rglob("[!.]*") if path.is_file()} - strangers.keys()
    assert [path for path in written if not is_own(str(path.relative_to(root)))] == []


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize(
    "name", ["episode.npz", "status.json", "policies/best.npz", "tensorboard", "policies"]
)
def test_a_strangers_file_under_a_name_of_the_run_is_left_alone(tmp_path, scheme, name):
    (path,) = plant(tmp_path / "project", name)
    with pytest.raises(raybow.UsageError, match=f"{name}.*another --out"):
        raybow.train(env=Signpost, steps=100, out=f"{scheme}{tmp_path}/project", inline=True)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("content", ['{"owner": "the data team"}', "null", "", "Ann", '{"renewed": 0}'])
def test_a_strangers_owner_file_is_left_alone(tmp_path, content):
    (tmp_path / "owner.json").write_text(content)
    with pytest.raises(raybow.UsageError, match=r"owner\.json.*Move it"):
        raybow.train(env=Signpost, steps=100, out=f"file://{tmp_path}", inline=True)
    assert (tmp_path / "owner.json").read_text() == content


@pytest.mark.parametrize(
    ("method", "victim", "error"),
    [
        ("ls", "policies", OSError),
        ("info", "metrics.jsonl", OSError),
        ("get_file", "best.npz", OSError),
        ("get_file", "best.npz", FileNotFoundError),
    ],
)
def test_a_file_that_the_store_fails_to_give_does_not_pass_for_absent(
    tmp_path, monkeypatch, method, victim, error
):
    stored, works = (
        plant(tmp_path / "run", "policies/best.npz", "metrics.jsonl"),
        getattr(LocalFileSystem, method),
    )

    def failing(files, path, *args, **kwargs):
        if str(path).endswith(victim):
            raise error("try later")
        return works(files, path, *args, **kwargs)

    monkeypatch.setattr(LocalFileSystem, method, failing)
    with pytest.raises(raybow.UsageError, match="try later"), for_writing(f"file://{tmp_path}/run").owned():
        pass
    assert {path: path.read_bytes() for path in tmp_path.glob("run/**/*.*")} == stored


def test_a_store_that_removes_folders_with_their_content_is_given_only_empty_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalFileSystem, "rmdir", lambda _, path: shutil.rmtree(path))  # As for hdfs://.
    local, remote = tmp_path / "local", tmp_path / "remote"
    mirror = mirror_of(local, remote)
    plant(remote, "checkpoints/00000001/notes.txt")
    plant(local, "checkpoints/replay/00000002-000000-0.npz")
    names = "00000001/manifest.json", "00000002/manifest.json", "replay/00000001-000000-0.npz"
    pruned = plant(local / "checkpoints", *names)
    mirror.upload(lambda: None)
    for path in pruned:
        path.unlink()
    mirror.upload(lambda: None)
    left = sorted(path.name for path in remote.glob("checkpoints/**/*"))
    assert left == ["00000001", "00000002-000000-0.npz", "notes.txt", "replay"]


def test_a_run_that_the_first_release_stored_resumes_from_a_uri(tmp_path):
    root = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")
    before = status(root)
    (root / "owner.json").write_text(json.dumps({"owner": "0123456789abcdef", "renewed": 1.7e9}))
    run = raybow.resume(f"file://{root}", steps=before["env_steps"] + 200, inline=True)
    assert run.updates > before["updates"]
    assert "(checkpoint 00000002)" in (root / "logs/run.log").read_text()
    assert not (root / "checkpoints/00000001").exists()

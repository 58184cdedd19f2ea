"""Runs under a storage URI, on fsspec's file systems for a folder and for memory."""

import json
import shutil
import time

import fsspec
import pytest

import raybow
from raybow.store import remote_directory
from raybow.store.checkpoints import Checkpoints
from raybow.store.locations import for_reading, for_writing
from raybow.store.mirror import Mirror
from toolbox import SMALL, metrics, status, wait_for
from toy_envs import Signpost


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(remote_directory, "PERIOD_SECONDS", 0.05)
    return tmp_path / "cache"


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
    mirror, numbers = Mirror(fsspec.filesystem("file"), str(remote), local), []
    told = []
    raybow.train(env=Signpost, steps=500, out=local, inline=True, overrides=SMALL | {"replay.capacity": 400})
    list(mirror.upload())
    raybow.resume(local, env=Signpost, steps=1_500, inline=True)
    for step, _ in enumerate(mirror.upload()):
        if step == 0:  # A slow upload's checkpoints are pruned while it goes on.
            shutil.move(local / "checkpoints", tmp_path / "pruned")
        assert numbers[-1:] == ["00000004"] or status(remote)["env_steps"] < 1_500
        numbers.append(Checkpoints(remote).open(told.append).folder.name)
    assert len(set(numbers)) == 3
    assert not any("without that part" in message for message in told)
    shutil.move(tmp_path / "pruned", local / "checkpoints")
    files = [{p.relative_to(root) for p in root.rglob("[!.]*")} for root in (local, remote)]
    assert files[0] == files[1]


def test_a_live_owner_is_respected_a_dead_one_is_not_and_an_ousted_one_stops(tmp_path):
    uri, lease = f"file://{tmp_path}/run", tmp_path / "run/owner.json"
    lease.parent.mkdir()
    lease.write_text(json.dumps({"owner": "another", "renewed": time.time()}))
    with pytest.raises(raybow.UsageError, match="in use"), for_writing(uri).owned():
        pass
    lease.write_text(json.dumps({"owner": "another", "renewed": time.time() - 61}))
    directory = for_writing(uri)
    with pytest.raises(raybow.RunError, match="taken over"), directory.owned():
        assert json.loads(lease.read_text())["owner"] != "another"
        wait_for(
            lambda: (
                directory._mirror.write(lease.name, b'{"owner": "third", "renewed": 0}') or directory._ousted
            )
        )
        (directory.path / "config.yaml").write_text("too late")
    assert [path.name for path in lease.parent.glob("[!.]*")] == ["owner.json"]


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

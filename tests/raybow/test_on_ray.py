"""The whole system on real Ray processes."""

import ipaddress
import json
import os
import shutil
import signal
import sys
import threading

import psutil
import pytest

import raybow
from raybow.runtime.ray.session import ray_session
from toolbox import SMALL, Command, alive, flags, metrics, pid_of, status, toy, wait_for
from toy_envs import Signpost

FOR_EVER = 10**9


def spy_settings(tmp_path, **more):
    (tmp_path / "spy").mkdir()
    return SMALL | {"env.kwargs.folder": str(tmp_path / "spy"), "eval.period_steps": 1_000} | more


def notes(tmp_path, kind, pid):
    """What the environments of one process have written down, by their seeds."""
    return {path.name.split("-")[2]: path.read_text() for path in tmp_path.glob(f"spy/{kind}-{pid}-*")}


def assert_on_loopback(processes):
    for process in processes:
        for connection in process.net_connections("inet"):
            for address in filter(None, (connection.laddr, connection.raddr)):
                assert ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback


@pytest.mark.learning
def test_two_actors_and_two_shards_learn_and_only_the_learner_gets_the_gpu(tmp_path):
    settings = spy_settings(tmp_path)
    with ray_session(None, tmp_path / "logs", gpus=1, object_store_bytes=2**28, workers=6):
        lock = threading.Lock()
        with pytest.raises(raybow.UsageError, match="cannot be sent to other processes"):
            raybow.train(env=lambda: lock and Signpost(), out=tmp_path / "run")
        run = raybow.train(
            env=toy("Spy"), steps=8_000, actors=2, shards=2, out=tmp_path / "run", overrides=settings
        )
        end = status(run.directory)
        wait_for(lambda: not any(psutil.pid_exists(worker["pid"]) for worker in end["workers"]))

    assert (end["state"], run.eval_return, end["restarts"]) == ("finished", 10, 0)
    assert 8_000 <= run.env_steps < 8_016
    assert len({worker["pid"] for worker in end["workers"]} - {os.getpid()}) == 6
    for worker in end["workers"]:
        assert worker["gpus"] == (worker["role"] == "learner")
        if worker["role"] == "replay":
            assert worker["priority_updates"] > 0.3 * end["sampled"]
            assert worker["size"] == pytest.approx(end["inserted"] / 2, rel=0.1)
        elif worker["role"] == "actor":
            assert worker["weights_version"][1] > 0.8 * run.updates
        if worker["role"] in ("actor", "evaluator"):
            assert set(notes(tmp_path, "made", worker["pid"]).values()) == {""}  # the GPUs that it can see
    later = [row for row in metrics(run.directory) if row["inserted"] > 6_000]
    assert len(later) > 2
    for row in later:
        assert row["sampled"] / (row["inserted"] - 200) == pytest.approx(16, rel=0.1)
    assert sum(worker.get("sampled", 0) for worker in end["workers"]) == pytest.approx(
        end["sampled"], rel=0.05
    )


@pytest.mark.recovery
def test_the_run_outlives_each_worker_and_ctrl_c_loses_nothing(tmp_path):
    (tmp_path / "queue.py").write_text(
        "raise ImportError('a file in the working directory hid a real module')"
    )
    out = tmp_path / "run"
    settings = spy_settings(tmp_path) | {"checkpoint.period_seconds": 1, "supervision.hang_seconds": 6}
    words = ["train", "--env", toy("Spy"), "--steps", FOR_EVER, "--shards", 2, "--out", out, *flags(settings)]
    with Command(out, *words, cwd=tmp_path) as command:

        def replace(harm, *roles):
            now = command.until(lambda now: all(pid_of(now, role) for role in roles))
            for role in roles:
                harm(pid_of(now, role))
            back = command.until(
                lambda new: all(pid_of(new, role) not in (None, pid_of(now, role)) for role in roles)
            )
            command.until(lambda new: new["updates"] > back["updates"] + 100)
            return now, back

        command.until(lambda now: now["updates"] > 1_000)
        begun = max(out.glob("checkpoints/0*"), default=out)
        command.until(lambda _: any(path.parent > begun for path in out.glob("checkpoints/*/manifest.json")))
        assert_on_loopback(command.survivors())
        for again in (lambda: raybow.resume(out), lambda: raybow.train("cartpole", out=out)):
            with pytest.raises(raybow.UsageError, match="in use"):
                again()

        _, back = replace(lambda pid: os.kill(pid, signal.SIGKILL), "replay", "evaluator")
        assert all(worker["size"] > 500 for worker in back["workers"] if worker["role"] == "replay")
        replace(lambda pid: os.kill(pid, signal.SIGKILL), "learner", "actor")
        _, back = replace(lambda pid: (tmp_path / f"spy/hang-{pid}").touch(), "actor")
        (tmp_path / f"spy/raise-{pid_of(back, 'actor')}").touch()
        last = command.until(lambda now: now["env_faults"] == 1)

        command.signal_group(signal.SIGINT)
        assert command.end() == 130
        assert not command.survivors()

    end = status(out)
    assert (end["state"], end["restarts"]) == ("stopped", 5)
    assert all(
        words in command.output
        for words in ("The learner (pid", "hung", "the simulator tripped", "raybow resume")
    )
    assert not any(chatter in command.output for chatter in ("I0000", "WARNING", "ray::", "\x1b"))
    for role in ("actor", "evaluator"):
        assert (
            notes(tmp_path, "closed", pid_of(last, role)).keys()
            == notes(tmp_path, "made", pid_of(last, role)).keys()
        )
    assert metrics(out, "eval")[-1]["eval_return"] == 10
    played = [row["policy_updates"] for row in metrics(out, "eval") if row["restarts"] >= 4]
    assert min(played) > 1_000  # The new learner did not start from nothing.

    moved = shutil.move(out, tmp_path / "moved here")
    with Command(moved, "resume", moved, "--shards", 1) as command:
        now = command.until(lambda now: now["updates"] > end["updates"])
        assert now["replay_size"] >= 0.9 * end["replay_size"]
        assert f"at step {end['env_steps']:,}" in command.output
        command.signal_group(signal.SIGTERM)
        assert command.end() == 143
        assert not command.survivors()
    assert status(moved)["state"] == "stopped"
    assert len(metrics(moved, "warmup")) == 1


@pytest.mark.learning
def test_actors_without_tensorflow_learn_through_an_inference_worker_that_dies_and_hangs(tmp_path):
    out = tmp_path / "run"
    settings = SMALL | {"actors.inference": "central", "eval.processes": 2, "eval.period_steps": 1_000}
    settings |= {"supervision.hang_seconds": 6, "guide.policy": toy("always_left"), "guide.steps": 1_000}
    words = ["train", "--env", toy("Signpost"), "--steps", FOR_EVER, "--actors", 2, "--out", out]
    with Command(out, *words, *flags(settings)) as command:
        now = first = command.until(lambda now: now["eval_return"] == 10 and pid_of(now, "actor", 1))
        assert_on_loopback(command.survivors())
        for role, loaded in (("inference", True), ("actor", False)) if sys.platform == "linux" else ():
            files = [each.path for each in psutil.Process(pid_of(now, role)).memory_maps()]
            assert any("tensorflow" in file for file in files) == loaded
            assert any(file.startswith("/dev/shm/raybow") for file in files)
        assert len(psutil.Process(pid_of(now, "evaluator")).children()) == 2

        for harm in (signal.SIGKILL, signal.SIGSTOP):
            os.kill(victim := pid_of(now, "inference"), harm)
            back = command.until(lambda new, old=victim: pid_of(new, "inference") not in (None, old))
            now = command.until(lambda new, old=back: new["updates"] > old["updates"] + 1_100)
        assert now["train_return"] > 8
        assert [pid_of(now, "actor", n) for n in (0, 1)] == [pid_of(first, "actor", n) for n in (0, 1)]
        command.signal_group(signal.SIGINT)
        assert command.end() == 130
        assert not command.survivors()
    assert status(out)["restarts"] == 2
    assert "The inference worker (pid" in command.output


@pytest.mark.recovery
def test_a_crash_loop_ends_the_run_with_its_cause(tmp_path):
    out = tmp_path / "run"
    settings = SMALL | {"supervision.max_restarts": 1}
    with Command(out, "train", "--env", toy("Doomed"), "--out", out, *flags(settings)) as command:
        assert command.end() == 1
        assert not command.survivors()
    end = status(out)
    assert (end["state"], end["restarts"]) == ("failed", 1)
    assert "Actor 0" in end["error"]
    assert end["error"] in command.output
    assert "Traceback" not in command.output


@pytest.mark.recovery
def test_a_stall_is_diagnosed_and_a_second_ctrl_c_exits_at_once(tmp_path):
    out = tmp_path / "run"
    settings = spy_settings(tmp_path) | {"supervision.stall_seconds": 5, "supervision.hang_seconds": 1_000}
    with Command(
        out, "train", "--env", toy("Spy"), "--steps", FOR_EVER, "--out", out, *flags(settings)
    ) as command:
        now = command.until(lambda now: now["updates"])
        (tmp_path / f"spy/hang-{pid_of(now, 'actor')}").touch()
        command.until(lambda now: "actor 0 has been silent" in now["waiting"])
        wait_for(lambda: "no progress for 5 s" in (out / "logs/run.log").read_text())
        assert "the learner waits for the actors" in (out / "logs/run.log").read_text()
        # The run now gives the hung actor some time to close its environments.
        command.signal_group(signal.SIGINT)
        wait_for(lambda: "Ctrl-C again" in command.output)
        shown = status(out)["seconds"]
        wait_for(lambda: status(out)["seconds"] > shown)  # Two signals at the same instant count as one.
        command.signal_group(signal.SIGINT)
        assert command.end() == 130
        assert not command.survivors()


def test_workers_end_with_a_driver_that_is_killed_outright(tmp_path):
    out = tmp_path / "run"
    with Command(out, "train", "--env", toy("Signpost"), "--steps", FOR_EVER, "--out", out) as command:
        wait_for(lambda: (out / "status.json").exists() and status(out)["workers"])
        command.signal_group(signal.SIGKILL)
        command.end()
        assert len(command.family) >= 6
        wait_for(lambda: not any(map(alive, command.family)))
    with Command(out, "status", out, "--json") as command:
        assert command.end() == 0
    assert "The run is dead" in json.loads(command.output)["error"]


@pytest.mark.manual
def test_compiled_programs_are_kept_and_damaged_ones_do_not_stop_a_later_run(tmp_path):
    def train(name):
        words = "train", "--env", toy("Signpost"), "--steps", 500, "--out", tmp_path / name, *flags(SMALL)
        with Command(tmp_path / name, *words, variables={"XDG_CACHE_HOME": str(tmp_path)}) as command:
            assert command.end() == 0
        return list(tmp_path.glob("raybow/xla/*/*"))

    programs = train("first")
    assert len(programs) >= 4
    for program in programs:
        program.write_bytes(program.read_bytes()[:-99])
    assert train("second")

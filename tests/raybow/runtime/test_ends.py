"""Slow simulators, real hangs, closed terminals and the death of Ray, on real Ray processes."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from raybow.runtime.signals import StopSignals
from toolbox import ROOT, SMALL, Command, flags, pid_of, status, wait_for

pytestmark = pytest.mark.recovery

GLACIER = f"{ROOT}/tests/support/slow_envs.py:Glacier"


def words(tmp_path, settings):
    settings = SMALL | {"env.kwargs.folder": str(tmp_path), "actors.concurrent": False} | settings
    return ["train", "--env", GLACIER, "--steps", "1e9", "--out", tmp_path / "run", *flags(settings)]


def seeds(tmp_path, kind, pid):
    return {path.name.split("-")[2] for path in tmp_path.glob(f"{kind}-{pid}-*")}


def test_a_slow_simulator_is_left_alone_and_each_kind_of_hang_is_found(tmp_path):
    settings = {"supervision.hang_seconds": 4, "supervision.stall_seconds": 5, "eval.period_steps": 10**8}
    settings |= {"actors.count": 4, "actors.envs_per_actor": 16, "eval.episodes": 1}
    variables = {"TF_CPP_MIN_LOG_LEVEL": "1"}
    with Command(tmp_path / "run", *words(tmp_path, settings), variables=variables) as command:
        now = command.until(lambda now: now["updates"] and all(pid_of(now, "actor", i) for i in range(4)))
        slow, *hung = (pid_of(now, "actor", i) for i in range(4))
        (tmp_path / "pace").write_text("0.5")  # One step of the batch takes 8 s.
        (tmp_path / f"sleep-{hung[0]}").touch()
        (tmp_path / f"spin-{hung[1]}").touch()
        os.kill(hung[2], signal.SIGSTOP)
        before = command.until(lambda now: now["restarts"] == 3)
        now = command.until(lambda now: now["env_steps"] > before["env_steps"])
        (tmp_path / "pace").unlink()
        command.signal_group(signal.SIGTERM)
        assert command.end() == 143
    assert (pid_of(now, "actor"), status(tmp_path / "run")["restarts"]) == (slow, 3)
    assert all(f"(pid {pid}) hung" in command.output for pid in hung)
    assert len(seeds(tmp_path, "closed", slow)) == 16

    on_main_thread, seen = json.loads(next(tmp_path.glob(f"made-{slow}-*")).read_text())
    assert on_main_thread
    assert (seen["TF_CPP_MIN_LOG_LEVEL"], seen.get("OMP_NUM_THREADS")) == ("1", os.getenv("OMP_NUM_THREADS"))


def test_a_run_outlives_its_raylet_its_control_store_and_its_terminal(tmp_path):
    out = tmp_path / "run"
    updates = 0
    for victim, arguments in [
        ("raylet", words(tmp_path, {"checkpoint.period_seconds": 2})),
        ("gcs_server", ["resume", out, "--set", "checkpoint.period_seconds=600"]),
    ]:
        with Command(out, *arguments) as command:
            command.until(lambda now: now["updates"] > updates)  # noqa: B023 (called at once)
            command.until(lambda _: any(out.glob("checkpoints/*/manifest.json")))
            next(process for process in command.survivors() if process.name() == victim).kill()
            killed_at = time.monotonic()
            assert command.end() == 1
            assert time.monotonic() - killed_at < 30  # Ray's own patience is 60 s.
            assert not command.survivors()
        end = status(out)
        assert (end["state"], end["restarts"]) == ("failed", 0)
        assert end["error"].startswith("Ray has died")
        assert command.output.splitlines()[-1] == f"raybow: {end['error']}"
        assert not any(noise in command.output for noise in ("Replacing", ".cc:", "Traceback"))
        updates = end["updates"]
    assert "Resuming" in command.output

    terminal, line = pty.openpty()
    login = (
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
        "os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    )
    program = Path(sys.executable).with_name("raybow")
    process = subprocess.Popen([sys.executable, "-c", login, program, "resume", out], stdin=line)
    try:
        os.close(line)
        while status(out)["state"] != "running" or status(out)["updates"] <= updates:
            os.read(terminal, 2**16)
        family = psutil.Process(process.pid).children(recursive=True)
        os.close(terminal)  # The system now sends SIGHUP, and every write fails.
        assert process.wait(120) == 129
    finally:
        process.kill()
    wait_for(lambda: not any(member.is_running() for member in family))
    newest = json.loads(max(out.glob("checkpoints/*/manifest.json")).read_text())
    assert (status(out)["state"], status(out)["updates"]) == ("stopped", newest["run"]["counters"]["updates"])


def test_under_nohup_a_closed_terminal_stops_nothing():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with StopSignals(print) as signals:
            signal.raise_signal(signal.SIGHUP)
            assert not signals.received()
    finally:
        signal.signal(signal.SIGHUP, before)

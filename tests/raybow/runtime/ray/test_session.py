"""Each test runs real drivers in processes of their own: Ray's state and signal handlers are per process."""

import contextlib
import ipaddress
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import psutil
import pytest

PRELUDE = """
import ctypes, json, os, signal, subprocess, sys, threading
from pathlib import Path
from raybow.common.errors import UsageError
from raybow.runtime.ray.local import kill_private_ray
from raybow.runtime.ray.session import ray_session

def session(address=None, **options):
    options.setdefault("tensorflow", False)
    return ray_session(address, Path("run logs"), object_store_bytes=1 << 27, workers=2, **options)

def say(value):
    print(json.dumps(value), flush=True)

def pause():
    sys.stdin.readline()

class Worker:
    def pid(self):
        return os.getpid()

    def surroundings(self):
        print("a line from the simulator")
        return os.getcwd(), dict(os.environ)

    def start_daemon(self):
        # Its parent exits at once, and it is in a session of its own.
        code = "sleep 600 >/dev/null 2>&1 & echo $!"
        return int(subprocess.check_output(["sh", "-c", code], start_new_session=True))

    def draws(self):
        import random, numpy
        return random.random(), numpy.random.random()

    def start_child(self):
        return subprocess.Popen(["sleep", "600"]).pid, subprocess.call(["sh", "-c", "exit 3"])

    def threads(self, count):
        from raybow.common.tensorflow.startup import start_tensorflow
        start_tensorflow(count)
        import tensorflow as tf
        tf.constant(1) + 1
        return len(os.listdir("/proc/self/task"))

    def hang(self):
        Path("hanging").touch()
        ctypes.PyDLL(None).sleep(600)  # Holds the interpreter's lock.

def worker():
    import ray
    return ray.remote(num_cpus=0)(Worker).remote()
"""


class Driver:
    """A Python process with its own process group, home and working directory."""

    def __init__(self, folder: Path, code: str, variables: dict[str, str]) -> None:
        self.folder = folder
        self.home = folder / "home"
        self.logs = folder / "run logs"
        self.home.mkdir(parents=True)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.process = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
            cwd=folder,
            env={**inherited, "HOME": str(self.home), **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def hear(self) -> Any:
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def go_on(self) -> None:
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)

    def scratch(self) -> Path:
        reaper = psutil.Process(self.process.pid).children()[0]
        return Path(reaper.cmdline()[-1])

    def finish(self) -> tuple[int, str, str]:
        """The exit status, and whatever else was printed."""
        self.process.stdin.close()
        out, err = self.process.stdout.read(), self.process.stderr.read()
        return self.process.wait(), out, err


Start = Callable[..., Driver]
QUIET_SUCCESS = (0, "", "")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers and adopts orphans")


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    drivers: list[Driver] = []

    def start(code: str, **variables: str) -> Driver:
        drivers.append(Driver(tmp_path / str(len(drivers)), code, variables))
        return drivers[-1]

    yield start
    for driver in drivers:
        with driver.process:
            driver.process.kill()


def wait_until(condition: Callable[[], object], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def alive(processes: list[psutil.Process]) -> list[psutil.Process]:
    result = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                result.append(process)
    return result


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback


@linux_only
def test_a_private_ray_is_small_quiet_and_keeps_to_itself(start: Start, tmp_path: Path) -> None:
    long_temp = tmp_path / ("a temp folder that is too long for a socket " * 2)
    long_temp.mkdir()
    driver = start(
        """
        assert "ray" not in sys.modules
        import ray  # Before the session, so that Ray has read its variables already.

        del os.environ["TF_CPP_MIN_LOG_LEVEL"]
        Path("run logs/ray/mine").mkdir(parents=True)
        Path("run logs/ray/mine/empty").touch()

        with session(gpus=1, tensorflow=True):
            first, second = worker(), worker()
            say([ray.get(first.surroundings.remote()), ray.get(second.pid.remote())])
            say(ray.cluster_resources()["GPU"])
            pause()
        say("ended")
        pause()
        """,
        TMPDIR=str(long_temp),
        RAY_ADDRESS="127.0.0.1:1",
        USERS_OWN="value",
        TF_CPP_MIN_LOG_LEVEL="3",
    )
    (cwd, variables), second = driver.hear()
    assert driver.hear() == 1
    assert Path(cwd) == driver.folder
    assert (variables["HOME"], variables["USERS_OWN"]) == (str(driver.home), "value")
    assert "TF_CPP_MIN_LOG_LEVEL" not in variables
    assert variables.get("OMP_NUM_THREADS") == os.environ.get("OMP_NUM_THREADS")
    assert psutil.Process(int(variables["RAY_RAYLET_PID"])).name() == "raylet"
    assert (variables["RAY_USAGE_STATS_ENABLED"], variables["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "")

    # No dashboard, which is what asks metadata addresses, and no agent, monitor or idle worker.
    reaper, *rest = processes = driver.descendants()
    assert "reaper.py" in " ".join(reaper.cmdline())
    names = sorted(process.name()[:5] for process in rest)
    assert names == ["gcs_s", "pytho", "ray::", "ray::", "rayle", "sleep", "sleep"]
    assert "fork_server.py" in " ".join(psutil.Process(second).parent().cmdline())
    sockets = [s for p in [psutil.Process(driver.process.pid), *processes] for s in p.net_connections()]
    assert any(s.status == psutil.CONN_LISTEN for s in sockets)
    assert all(is_loopback(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end)
    scratch = driver.scratch()
    assert stat.S_IMODE(scratch.stat().st_mode) == 0o700

    os.kill(second, signal.SIGKILL)
    wait_until(lambda: any("worker died" in log.read_text() for log in driver.logs.rglob("driver.log")))
    driver.go_on()
    assert driver.hear() == "ended"
    assert alive(processes) == []
    assert driver.finish() == QUIET_SUCCESS

    assert not scratch.exists()
    assert (driver.logs / "ray/mine/empty").exists()
    assert [path.name for path in driver.home.iterdir()] == [".keras"]  # TensorFlow's import makes it.
    assert list(long_temp.iterdir()) == []
    modes = [path.lstat().st_mode for path in driver.logs.rglob("*")]
    assert all(stat.S_ISREG(mode) or mode == driver.logs.stat().st_mode for mode in modes)
    assert any("a line from the simulator" in log.read_text() for log in driver.logs.rglob("worker-*.out"))


@linux_only
def test_forked_workers_share_no_random_stream_thread_pool_or_fate(start: Start) -> None:
    driver = start(
        """
        with session(tensorflow=True):
            import ray
            workers = worker(), worker()
            say(ray.get([each.draws.remote() for each in workers]))
            say(ray.get([each.threads.remote(count) for each, count in zip(workers, (1, 65))]))
            say(ray.get([each.start_child.remote() for each in workers]))
            say(ray.get(workers[0].pid.remote()))
            pause()
        """
    )
    one, other = driver.hear()
    assert len({*one, *other}) == 4
    few, many = driver.hear()
    assert many - few > 48
    pids, statuses = zip(*driver.hear(), strict=True)
    assert statuses == (3, 3)
    doomed, spared = map(psutil.Process, pids)
    os.kill(driver.hear(), signal.SIGKILL)
    wait_until(lambda: not alive([doomed]))
    assert alive([spared])
    assert driver.finish() == QUIET_SUCCESS


def test_sessions_follow_each_other_on_any_thread_and_leave_the_caller_as_it_was(start: Start) -> None:
    driver = start(
        """
        def state():
            status = Path("/proc/self/status")
            lines = status.read_text().splitlines() if status.exists() else []
            # Handlers set in C too. Above 31 are those of the C library's threads.
            caught = [int(line.split()[1], 16) & (2**31 - 1) for line in lines if line.startswith("SigCgt")]
            handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            return dict(os.environ), sys.excepthook, handlers, caught

        def run():
            with session():
                import ray
                inside = state()
                with session():  # Finds Ray initialised, and so leaves it running.
                    actor = worker()
                say(ray.get(actor.pid.remote()) > 0)
            say([inside == before, state() == before, ray.is_initialized()])

        before = state()
        run()
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        """
    )
    assert [driver.hear() for _ in range(4)] == [True, [True, True, False]] * 2
    assert driver.finish() == QUIET_SUCCESS


def test_signals_to_the_process_group_do_not_reach_ray_even_while_it_starts(start: Start) -> None:
    driver = start(
        """
        caught = set()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, frame: caught.add(number))
        say("catching")
        with session():
            import ray
            actor = worker()
            say(ray.get(actor.pid.remote()))
            pause()
            say([ray.get(actor.pid.remote()), sorted(caught)])
        """
    )
    assert driver.hear() == "catching"
    done = threading.Event()

    def keep_signalling() -> None:
        while True:
            os.killpg(driver.process.pid, signal.SIGINT)
            os.killpg(driver.process.pid, signal.SIGTERM)
            if done.wait(0.02):
                return

    thread = threading.Thread(target=keep_signalling)
    thread.start()
    try:
        pid = driver.hear()
    finally:
        done.set()
        thread.join()
    driver.go_on()
    assert driver.hear() == [pid, [signal.SIGINT, signal.SIGTERM]]
    assert driver.finish() == QUIET_SUCCESS


@linux_only
@pytest.mark.parametrize("ending", ["normal", "second Ctrl-C", "SIGKILL"])
def test_no_process_outlives_the_driver(start: Start, ending: str) -> None:
    driver = start(
        """
        signal.signal(signal.SIGINT, lambda *_: (kill_private_ray(), os._exit(130)))
        with session():
            import ray
            hung, stopped = worker(), worker()
            daemon = ray.get(hung.start_daemon.remote())
            hung.hang.remote()
            os.kill(ray.get(stopped.pid.remote()), signal.SIGSTOP)
            say(daemon)
            pause()
        say("ended")
        """
    )
    daemon = psutil.Process(driver.hear())
    wait_until((driver.folder / "hanging").exists)
    processes, scratch = [daemon, *driver.descendants()], driver.scratch()
    if ending == "normal":
        driver.go_on()
        assert driver.hear() == "ended"
    elif ending == "second Ctrl-C":
        driver.process.send_signal(signal.SIGINT)
        assert driver.process.wait() == 130
    else:
        driver.process.kill()
        wait_until(lambda: not alive(processes), seconds=10)
    assert alive(processes) == []
    assert not scratch.exists()


def test_the_death_of_ray_itself_is_reported_and_the_process_can_start_another(start: Start) -> None:
    driver = start(
        """
        with session():
            from raybow.runtime.ray.health import Health
            health = Health()
            health.require()
            say("started")
            pause()
            try:
                health.require()
            except RuntimeError as error:
                say(str(error))
        with session():
            import ray
            say(ray.get(worker().pid.remote()) > 0)
        """
    )
    assert driver.hear() == "started"
    processes = driver.descendants()
    next(process for process in processes if process.name() == "raylet").kill()
    wait_until(lambda: not alive(processes))
    driver.go_on()
    assert "Ray has died" in driver.hear()
    assert driver.hear() is True
    assert driver.finish() == QUIET_SUCCESS


@linux_only
def test_a_fork_server_that_dies_gives_its_traceback(start: Start, tmp_path: Path) -> None:
    waits = "import os, time\nwhile not os.path.exists('started'): time.sleep(0.02)\n"
    (tmp_path / "tensorflow.py").write_text(waits + "raise ImportError('a broken installation')")
    driver = start(
        f"""
        from raybow.common.errors import RunError
        sys.path.insert(0, {str(tmp_path)!r})
        try:
            with session(tensorflow=True):
                from raybow.runtime.ray.health import Health
                health = Health()
                Path("started").touch()
                while not threading.Event().wait(0.02):
                    health.require()
        except RunError as error:
            say(str(error))
        """
    )
    assert "ImportError: a broken installation" in driver.hear()
    assert driver.finish() == QUIET_SUCCESS


def test_an_address_joins_a_cluster_and_no_address_does_not(start: Start) -> None:
    head = start(
        """
        with session():
            import ray
            token = ray.get(worker().surroundings.remote())[1]["RAY_AUTH_TOKEN"]
            say([ray.get_runtime_context().gcs_address, token, ray.get_runtime_context().get_node_id()])
            pause()
            say(len(ray.nodes()))
        """
    )
    address, token, node = head.hear()
    guest = start(
        f"""
        for address in [None, {address!r}]:
            with session(address):
                import ray
                say(ray.get_runtime_context().get_node_id())
        say(ray.is_initialized())
        """,
        RAY_AUTH_TOKEN=token,
    )
    stranger = start(REFUSAL.format(addresses=[address]), RAY_AUTH_TOKEN="another token")
    assert guest.hear() != node
    assert guest.hear() == node
    assert guest.hear() is False
    assert guest.finish() == QUIET_SUCCESS
    assert "wants a token" in stranger.hear()
    assert stranger.finish() == QUIET_SUCCESS
    head.go_on()
    assert head.hear() == 1
    assert head.finish() == QUIET_SUCCESS


REFUSAL = """
for address in {addresses!r}:
    try:
        with session(address):
            say("connected")
    except UsageError as error:
        say(str(error))
"""


def test_a_bad_address_is_refused_in_good_time(start: Start) -> None:
    other_service = grpc.server(ThreadPoolExecutor(1))
    other_port = other_service.add_insecure_port("127.0.0.1:0")
    other_service.start()
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        expected = {
            "local": "is not the address",
            "ray://127.0.0.1:1": "is not the address",
            f"127.0.0.1:{closed.getsockname()[1]}": "Nothing answers",
            f"127.0.0.1:{silent.getsockname()[1]}": "Nothing answers",
            f"127.0.0.1:{other_port}": "is not the head",
        }
        began = time.monotonic()
        driver = start(REFUSAL.format(addresses=list(expected)), RAY_AUTH_TOKEN="a token")
        for message in expected.values():
            assert message in driver.hear()
        assert time.monotonic() - began < 30
    other_service.stop(None)
    assert driver.finish() == QUIET_SUCCESS

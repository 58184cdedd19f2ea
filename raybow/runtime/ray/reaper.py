"""The reaper: a small process that owns every process of a private Ray, and ends them with the driver.

It leads a session of its own, so signals sent to the driver's process group reach nothing below it.
It outlives the driver, however that ends, just long enough to kill its descendants and tidy up.

This file is also the reaper's program. It is run by path and imports nothing of raybow, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_POLL_SECONDS = 0.2
# Only a process that waits for a dead disk or device outlasts SIGKILL for this long.
_KILL_SECONDS = 10.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class Reaper:
    """The driver's handle on a reaper, which deletes `scratch` and tidies `logs` when it ends."""

    def __init__(self, scratch: Path, logs: Path) -> None:
        self._scratch, self._output = scratch, logs / "reaper.log"
        # Until it has left the driver's process group, a signal to that group would kill the child.
        # It inherits this mask, and drops whatever arrived meanwhile.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            with self._output.open("a") as output:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(os.getpid()), logs, scratch],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    bufsize=0,
                    start_new_session=True,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def last_traceback(self) -> str:
        """The last Python traceback of a process below the reaper, or nothing."""
        text = self._output.read_text(errors="replace") if self._output.exists() else ""
        _, heading, rest = text.rpartition("Traceback (most recent call last):")
        return heading and heading + rest

    def spawn(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """Starts a process below the reaper. If that process ends, everything does."""
        self._send(json.dumps([list(command), dict(environment)]))

    def stop(self) -> None:
        """Kills everything below the reaper and waits for that. Safe to repeat, also in a signal handler."""
        # A message, since a fork of the driver may hold the pipe open. ValueError: it is closed already.
        with contextlib.suppress(OSError, ValueError):
            self._send("")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_KILL_SECONDS + 2)
        assert self.process.stdin is not None
        self.process.stdin.close()
        shutil.rmtree(self._scratch, ignore_errors=True)  # In case the reaper itself was killed.

    def _send(self, line: str) -> None:
        assert self.process.stdin is not None
        data = f"{line}\n".encode()
        while data:
            data = data[self.process.stdin.write(data) :]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def end_with_parent(number: int) -> None:
    """On Linux, this process gets that signal when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, number)


def _reap() -> set[int]:
    """Collects the children that have ended, adopted ones included, and returns their ids."""
    ended = set()
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.add(pid)
    return ended


def _serve(driver: int) -> None:
    """Starts what the driver asks for, until it says stop or dies, or one of those processes ends."""
    started: list[subprocess.Popen[bytes]] = []
    unread = b""
    while os.getppid() == driver and _reap().isdisjoint(process.pid for process in started):
        if not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            continue
        if not (data := os.read(sys.stdin.fileno(), 1 << 16)):
            return
        *lines, unread = (unread + data).split(b"\n")
        for line in lines:
            if not line:
                return
            command, environment = json.loads(line)
            started.append(
                subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    preexec_fn=lambda: end_with_parent(signal.SIGKILL),
                )
            )


def _kill_descendants() -> None:
    # In rounds, since a process can fork between being listed and being killed.
    deadline = time.monotonic() + _KILL_SECONDS
    while (descendants := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
        _reap()


def _tidy(logs: Path) -> None:
    """Removes links and empty files, and gives the folder the permissions of the one around it."""
    for path in sorted(logs.rglob("*"), reverse=True):
        with contextlib.suppress(OSError):
            if path.is_symlink() or (path.is_file() and path.stat().st_size == 0):
                path.unlink()
            elif path.is_dir():
                path.rmdir()  # Fails unless it is empty.
    for folder in (logs, logs.parent):
        with contextlib.suppress(OSError):
            shutil.copymode(logs.parents[1], folder)


def _main(driver: int, logs: Path, scratch: Path) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # Drops a pending one.
        # A handler, because Ray's processes and their children would inherit SIG_IGN.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Orphans, such as a simulator's daemons, now become children of this process and stay in its reach.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # ray.init raises the driver's limit on open files for its children, but this process started before.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    try:
        _serve(driver)
    finally:
        _kill_descendants()
        _tidy(logs)
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))

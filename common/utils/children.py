"""Runs a function in a new Python process, which has a pipe to this one and ends with it."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import psutil

# The import path comes first, since raybow itself may be found only through it.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[5:]; from {__name__} import _run; _run(*sys.argv[1:5])"

_childrens_seconds = 0.0


class Child:
    """It leads a process group of its own: Ctrl-C does not reach it, and its children end with it."""

    def __init__(self, function: Callable[[Connection], None], *, quiet: bool = False) -> None:
        """`function` must be a module's global. With `quiet`, what it prints is dropped."""
        self.pipe, theirs = Pipe()
        self._lifeline, their_lifeline = Pipe()
        with theirs, their_lifeline:
            ends, output = [theirs.fileno(), their_lifeline.fileno()], subprocess.DEVNULL if quiet else None
            words = [function.__module__, function.__name__, *map(str, ends), *map(os.path.abspath, sys.path)]
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=ends,
                start_new_session=True,
            )

    def cause_of_death(self) -> str:
        status = self.process.wait()
        return signal.Signals(-status).name if status < 0 else f"exit status {status}"

    def end(self, patience_seconds: float = 0.0) -> None:
        try:
            self.process.wait(patience_seconds)
        except subprocess.TimeoutExpired:
            pass
        finally:
            if self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.pipe.close()
            self._lifeline.close()


def count_as_ours(seconds: float) -> None:
    """Processor time that a child has spent for this process."""
    global _childrens_seconds
    _childrens_seconds += seconds


def processor_seconds() -> float:
    return time.process_time() + _childrens_seconds


def descendants_seconds() -> float:
    """The processor time of all living processes below this one."""
    return _of_descendants(lambda process: sum(process.cpu_times()[:2]))


def process_bytes() -> int:
    """The resident memory of this process and of its descendants."""
    return psutil.Process().memory_info().rss + int(_of_descendants(lambda each: each.memory_info().rss))


def _of_descendants(amount: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):  # It has just ended.
            total += amount(process)
    return total


def _run(module: str, name: str, *descriptors: str) -> None:
    pipe, lifeline = (Connection(int(descriptor)) for descriptor in descriptors)
    for end in (pipe, lifeline):
        os.set_inheritable(end.fileno(), False)

    def end_with_the_parent() -> None:
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    getattr(importlib.import_module(module), name)(pipe)

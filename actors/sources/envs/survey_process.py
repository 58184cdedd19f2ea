"""Surveys an environment in a process of its own, so that a simulator cannot hang or crash the driver.

This module is also that process's program.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.survey import Survey, survey
from raybow.common.config import SupervisionConfig
from raybow.common.errors import RaybowError, UsageError

_LONGEST_CHECKS_SECONDS = 30.0
_CLOSE_SECONDS = 5.0
# The import path comes first, since raybow itself may be found only through it.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


def survey_apart(maker: EnvMaker, supervision: SupervisionConfig, **options: Any) -> Survey:
    """The fullest result that comes in time. Once there is one, the workers will judge a crash or a hang."""
    try:
        request = cloudpickle.dumps((maker, options))
    except Exception as error:
        raise UsageError(
            f"The environment's factory cannot be sent to other processes: {error}. Let it make such objects "
            "itself, and not refer to ones that exist, or train with inline=True."
        ) from None
    ours, theirs = Pipe()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            ours.send_bytes(request)
            found = _collect(ours, process, maker.name, supervision)
        except BaseException:
            _end(process)
            raise
        if not found.complete:
            _end(process)
            return found
        # Its environments are closed, so the run need not wait for its exit. The open pipe lets it finish.
        threading.Thread(target=_end, args=(process, os.dup(ours.fileno()))).start()
        return found


def _collect(
    results: Connection, process: subprocess.Popen[bytes], name: str, supervision: SupervisionConfig
) -> Survey:
    patience = max(supervision.stall_seconds, supervision.hang_seconds)
    try:
        if not results.poll(patience):
            raise UsageError(
                f"Making and resetting the environment {name} has not ended after {patience:g} s. "
                "If it needs longer, raise supervision.stall_seconds."
            )
        found = results.recv()
    except (EOFError, OSError):
        status = process.wait()
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        raise UsageError(f"Making and resetting the environment {name} ended its process: {cause}.") from None
    if isinstance(found, RaybowError):
        raise found
    deadline = time.monotonic() + min(supervision.hang_seconds, _LONGEST_CHECKS_SECONDS)
    with contextlib.suppress(EOFError, OSError):
        while not found.complete and results.poll(max(0.0, deadline - time.monotonic())):
            if isinstance(found := results.recv(), RaybowError):
                raise found
    return found


def _end(process: subprocess.Popen[bytes], pipe: int | None = None) -> None:
    """Gives its environments the time to close, and leaves none of their processes."""
    process.terminate()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSE_SECONDS)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if pipe is not None:
            os.close(pipe)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    driver = Connection(descriptor)
    request = driver.recv_bytes()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def end_with_the_driver() -> None:
        driver.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_the_driver, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        try:
            maker, options = pickle.loads(request)
            with contextlib.closing(survey(maker, **options)) as results:
                for found in results:
                    _send(driver, found, last=found.complete)
        except (RaybowError, ImportError) as error:
            failure = UsageError(f"Loading the environment failed: {error}")
            _send(driver, error if isinstance(error, RaybowError) else failure, last=True)


def _send(driver: Connection, result: object, *, last: bool) -> None:
    if last:  # All is closed, and the simulator's `atexit` functions should run undisturbed.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    driver.send(result)

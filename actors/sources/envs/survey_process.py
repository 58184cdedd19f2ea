"""Surveys an environment in a process of its own, so that a simulator cannot hang or crash the driver."""

import contextlib
import pickle
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.survey import Survey, survey
from raybow.common.config import SupervisionConfig
from raybow.common.errors import RaybowError, UsageError
from raybow.common.utils.children import Child

_LONGEST_CHECKS_SECONDS = 30.0
_CLOSE_SECONDS = 5.0


def survey_apart(maker: EnvMaker, supervision: SupervisionConfig, **options: Any) -> Survey:
    """The fullest result that comes in time. Once there is one, the workers will judge a crash or a hang."""
    try:
        request = cloudpickle.dumps((maker, options))
    except Exception as error:
        raise UsageError(
            f"The environment's factory cannot be sent to other processes: {error}. Let it make such objects "
            "itself, and not refer to ones that exist, or train with inline=True."
        ) from None
    child = Child(_serve)
    try:
        child.pipe.send_bytes(request)
        found = _collect(child, maker.name, supervision)
    except BaseException:
        _end(child)
        raise
    if found.complete:  # Its environments are closed, so the run need not wait for its exit.
        threading.Thread(target=_end, args=(child,)).start()
    else:
        _end(child)
    return found


def _collect(child: Child, name: str, supervision: SupervisionConfig) -> Survey:
    results, patience = child.pipe, max(supervision.stall_seconds, supervision.hang_seconds)
    try:
        if not results.poll(patience):
            raise UsageError(
                f"Making and resetting the environment {name} has not ended after {patience:g} s. "
                "If it needs longer, raise supervision.stall_seconds."
            )
        found = results.recv()
    except (EOFError, OSError):
        cause = child.cause_of_death()
        raise UsageError(f"Making and resetting the environment {name} ended its process: {cause}.") from None
    if isinstance(found, RaybowError):
        raise found
    deadline = time.monotonic() + min(supervision.hang_seconds, _LONGEST_CHECKS_SECONDS)
    with contextlib.suppress(EOFError, OSError):
        while not found.complete and results.poll(max(0.0, deadline - time.monotonic())):
            if isinstance(found := results.recv(), RaybowError):
                raise found
    return found


def _end(child: Child) -> None:
    """Gives its environments the time to close."""
    child.process.terminate()
    child.end(_CLOSE_SECONDS)


def _serve(driver: Connection) -> None:
    request = driver.recv_bytes()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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

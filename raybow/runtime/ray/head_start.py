"""Starts a private Ray's reaper and fork server early: TensorFlow's import is a start's longest wait.

It imports next to nothing, so that the command can do this before it imports the rest of raybow.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from raybow.runtime.ray import fork_server
from raybow.runtime.ray.connection import ray_variables
from raybow.runtime.ray.reaper import Reaper

# A socket's path holds 107 bytes (103 on macOS), of which Ray and mkdtemp add up to 85.
_MAX_TEMP_ROOT_BYTES = 18

VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, with no route look-up, on Linux too.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_NUM_THREADS_ENV_VARS": "",  # Ray would set OMP_NUM_THREADS, which is the simulator's business.
    # What a user may have set for a real cluster.
    "RAY_ADDRESS": None,
    "RAY_AUTH_TOKEN_PATH": None,
    "RAY_GCS_SERVER_PORT": None,
    "RAY_JOB_CONFIG_JSON_ENV_VAR": None,
    "RAY_LOG_TO_STDERR": None,
    "RAY_OVERRIDE_RESOURCES": None,
    "RAY_REDIS_ADDRESS": None,
    "RAY_RUNTIME_ENV_HOOK": None,
}


class Ground(NamedTuple):
    """What a private Ray stands on."""

    scratch: Path
    reaper: Reaper
    forks: str | None  # the fork server's address

    @classmethod
    def start(cls) -> Self:
        scratch = Path(tempfile.mkdtemp(prefix="raybow", dir=_temp_root()))
        reaper, forks = Reaper(scratch), str(scratch / "forks") if sys.platform == "linux" else None
        if forks:
            with ray_variables(VARIABLES):
                reaper.spawn(fork_server.server_command(forks), os.environ)
        return cls(scratch, reaper, forks)


_waiting: list[Ground] = []


@contextmanager
def head_start(wanted: bool) -> Iterator[None]:
    """What no private Ray has taken by the end of the block is ended."""
    ray = sys.modules.get("ray")
    if wanted and not _waiting and not (ray and ray.is_initialized()):
        _waiting.append(Ground.start())
    try:
        yield
    finally:
        give_up_head_start()


def give_up_head_start() -> None:
    while _waiting:
        _waiting.pop().reaper.stop()


def take_ground() -> Ground:
    return _waiting.pop() if _waiting else Ground.start()


def _temp_root() -> str:
    root = tempfile.gettempdir()
    # The raylet splits its workers' command line at spaces.
    fits = len(os.fsencode(root)) <= _MAX_TEMP_ROOT_BYTES and " " not in root
    return root if fits or not os.access("/tmp", os.W_OK) else "/tmp"

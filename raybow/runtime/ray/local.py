"""Starts the smallest Ray that runs actors: a control store and a raylet, on loopback, below a reaper.

`ray.init` has no options for most of this, so some private parts of Ray are replaced while it runs.
"""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from raybow.common.errors import RunError
from raybow.runtime.ray import fork_server, internals
from raybow.runtime.ray.connection import connect, import_ray, messages_to, ray_variables
from raybow.runtime.ray.internals import Private
from raybow.runtime.ray.reaper import Reaper

# A socket's path holds 107 bytes (103 on macOS), of which Ray and mkdtemp add up to 85.
_MAX_TEMP_ROOT_BYTES = 18

_VARIABLES = {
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

_running: list[Reaper] = []


@contextmanager
def private_ray(
    logs: Path, *, object_store_bytes: int, workers: int, gpus: int | None = None, tensorflow: bool = True
) -> Iterator[None]:
    """Runs the block connected to a new Ray instance, of which nothing is left afterwards but logs.

    Args:
        logs: The folder for Ray's messages and the output of its workers.
        object_store_bytes: The size of the object store, from 75 MiB. It takes memory as it fills.
        workers: How many actor processes the block will start.
        gpus: How many GPUs Ray declares; None detects them.
        tensorflow: Whether the workers need TensorFlow, which is then imported once for all of them.
    """
    (logs / "ray").mkdir(parents=True, exist_ok=True)
    # A new folder, so that the reaper tidies only Ray's files. Every worker makes its log folder
    # writable for all, so the one above stays private until the reaper ends.
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=logs / "ray"), "logs")
    folder.mkdir()
    scratch = Path(tempfile.mkdtemp(prefix="raybow", dir=_temp_root()))
    forks = str(scratch / "forks") if sys.platform == "linux" else None
    with ExitStack() as stack:
        _running.append(reaper := Reaper(scratch, folder))
        stack.callback(_running.remove, reaper)
        stack.callback(reaper.stop)
        if forks:
            with ray_variables(_VARIABLES):
                reaper.spawn(fork_server.server_command(forks, tensorflow), os.environ)

        import_ray()
        import ray

        def popen(command: Sequence[str], env: Mapping[str, str], **_: Any) -> subprocess.Popen[bytes]:
            reaper.spawn(_with_our_flags(command, workers, forks), env)
            return reaper.process

        stack.enter_context(messages_to(folder / "driver.log"))
        tokens = Private.TOKENS.get().instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(ray.shutdown)
        options = internals.init_options(str(scratch / "r"))  # One level down: Ray makes it writable for all.
        try:
            with (
                ray_variables({**_VARIABLES, "RAY_AUTH_TOKEN": secrets.token_hex(32)}),
                Private.NODE.replaced(_bare_node(folder)),
                Private.POPEN.replaced(popen),
                Private.CLUSTER_MODE.replaced(False),
                Private.UV_RUN.replaced(False),
                Private.ACCELERATORS.replaced(lambda: {"GPU"}),
            ):
                connect("local", sys.path, num_gpus=gpus, object_store_memory=object_store_bytes, **options)
        except Exception as error:
            cause = reaper.last_traceback() or error
            raise RunError(f"Ray did not start: {cause}\nIts logs are in {folder}.") from error
        try:
            yield
        except RunError as error:
            if cause := reaper.last_traceback():  # The fork server has died, and all of Ray with it.
                raise RunError(f"Ray's workers did not start: {cause}") from error
            raise


def kill_private_ray() -> None:
    """Ends every process of this process's private Ray, if it has one. For use just before `os._exit`."""
    for reaper in list(_running):
        reaper.stop()


def _temp_root() -> str:
    root = tempfile.gettempdir()
    # The raylet splits its workers' command line at spaces.
    fits = len(os.fsencode(root)) <= _MAX_TEMP_ROOT_BYTES and " " not in root
    return root if fits or not os.access("/tmp", os.W_OK) else "/tmp"


def _bare_node(logs: Path) -> type:
    """Ray's `Node`, but one that starts only the control store and the raylet, and logs to that folder."""
    rays_make_folders = Private.MAKE_FOLDERS.get()  # Looked up now, since `Node` is about to be replaced.

    def make_folders(node: object, *args: Any, **kwargs: Any) -> None:
        rays_make_folders(node, *args, **kwargs)
        rays_logs = Private.LOGS_FOLDER.get()(node)
        shutil.rmtree(rays_logs)
        os.symlink(logs, rays_logs)

    skipped = Private.DASHBOARD, Private.AUTOSCALER, Private.LOG_FORWARDER, Private.KILL_PROCESSES
    methods = {name.attribute: lambda *args, **kwargs: None for name in skipped}
    return type("BareNode", (Private.NODE.get(),), {**methods, Private.MAKE_FOLDERS.attribute: make_folders})


def _with_our_flags(command: Sequence[str], workers: int, forks: str | None) -> list[str]:
    """Rewrites the command line of the raylet or of the control store."""
    flags, result = internals.process_flags(workers), []
    for argument in command:
        name, _, value = argument.partition("=")
        if name == internals.WORKER_COMMAND_FLAG and forks:
            flags[name] = subprocess.list2cmdline(fork_server.worker_command(forks, shlex.split(value)))
        result.append(f"{name}={flags[name]}" if name in flags else argument)
    return result + [internals.NO_AGENT_PORT] * (Path(command[0]).name == "raylet")

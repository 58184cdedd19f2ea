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
from raybow.runtime.ray.head_start import VARIABLES, take_ground
from raybow.runtime.ray.internals import Private
from raybow.runtime.ray.reaper import Reaper

_RAYLET_SECONDS = 30

_running: list[Reaper] = []


@contextmanager
def private_ray(logs: Path, *, gpus: int | None, object_store_bytes: int, workers: int) -> Iterator[None]:
    """Runs the block connected to a new Ray instance, of which nothing is left afterwards but logs."""
    (logs / "ray").mkdir(parents=True, exist_ok=True)
    # A new one, so that all which the reaper tidies away is Ray's. Every worker makes its log folder
    # writable for all, so the one above stays closed until the reaper ends.
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=logs / "ray"), "logs")
    folder.mkdir()
    with ExitStack() as stack:
        scratch, reaper, forks = take_ground()
        _running.append(reaper)
        stack.callback(_running.remove, reaper)
        stack.callback(reaper.stop)

        import_ray()
        import ray

        stack.enter_context(messages_to(folder / "driver.log"))
        tokens = Private.TOKENS.get().instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(ray.shutdown)
        try:
            reaper.log_to(folder)
            with ray_variables({**VARIABLES, "RAY_AUTH_TOKEN": secrets.token_hex(32)}):
                _start(reaper, scratch, folder, gpus, object_store_bytes, workers, forks)
        except Exception as error:
            raise RunError(
                f"Ray did not start: {reaper.crash() or error}\nIts logs are in {folder}."
            ) from error
        yield


def kill_private_ray() -> None:
    """Ends every process of this process's private Ray, if it has one. For use just before `os._exit`."""
    for reaper in list(_running):
        reaper.stop()


def _start(
    reaper: Reaper,
    scratch: Path,
    logs: Path,
    gpus: int | None,
    object_store_bytes: int,
    workers: int,
    forks: str | None,
) -> None:
    def popen(command: Sequence[str], env: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
        reaper.spawn(_with_our_flags(command, workers, forks), env)
        return reaper.process

    with (
        Private.NODE.replaced(_bare_node(logs)),
        Private.POPEN.replaced(popen),
        Private.CLUSTER_MODE.replaced(False),
        Private.UV_RUN.replaced(False),
        Private.ACCELERATORS.replaced(lambda: {"GPU"}),
    ):
        options = internals.init_options(str(scratch / "r"))  # One level down: Ray makes it writable for all.
        connect("local", sys.path, num_gpus=gpus, object_store_memory=object_store_bytes, **options)


def _bare_node(logs: Path) -> type:
    """Ray's `Node`, but one that starts only the control store and the raylet, and logs to that folder."""
    # Looked up now, since `Node` is about to be replaced.
    rays_make_folders, rays_start_processes = Private.MAKE_FOLDERS.get(), Private.START_PROCESSES.get()

    def make_folders(node: object, *args: Any, **kwargs: Any) -> None:
        rays_make_folders(node, *args, **kwargs)
        rays_logs = Private.LOGS_FOLDER.get()(node)
        shutil.rmtree(rays_logs)
        os.symlink(logs, rays_logs)

    def start_processes(node: object) -> None:
        rays_start_processes(node)
        store, deadline = Private.CONTROL_STORE.get()(node), time.monotonic() + _RAYLET_SECONDS
        while time.monotonic() < deadline and not store.get_all_node_info(timeout=5):
            time.sleep(0.01)

    skipped = (
        Private.START_DASHBOARD,
        Private.START_AUTOSCALER,
        Private.START_LOG_FORWARDER,
        Private.KILL_PROCESSES,
    )
    methods: dict[Private, object] = dict.fromkeys(skipped, lambda *args, **kwargs: None)
    methods |= {Private.MAKE_FOLDERS: make_folders, Private.START_PROCESSES: start_processes}
    return type("BareNode", (Private.NODE.get(),), {name.attribute: ours for name, ours in methods.items()})


def _with_our_flags(command: Sequence[str], workers: int, forks: str | None) -> list[str]:
    """Rewrites the command line of the raylet or of the control store."""
    flags, result = internals.process_flags(workers), []
    for argument in command:
        name, _, value = argument.partition("=")
        if name == internals.WORKER_COMMAND_FLAG and forks:
            flags[name] = subprocess.list2cmdline(fork_server.worker_command(forks, shlex.split(value)))
        result.append(f"{name}={flags[name]}" if name in flags else argument)
    return result + [internals.NO_AGENT_PORT] * (Path(command[0]).name == "raylet")

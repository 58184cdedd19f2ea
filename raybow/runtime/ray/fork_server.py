"""Makes the workers of a private Ray by forking one process that has imported TensorFlow and Ray.

That halves the processor time of a start, and saves 0.5 GB with four workers. Linux only.

This file is the program of both ends, and is run by path. `serve` is the process that forks. `ask` is what
the raylet starts in place of a worker: it hands its arguments and its environment over, and ends.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import time
from collections.abc import Sequence

_RETRY_SECONDS = 0.02
# Ray's launcher would take these for itself. They describe runtime environments, which raybow does not use.
_LAUNCHER_FLAGS = ("--language", "--serialized-runtime-env-context")


def server_command(address: str, tensorflow: bool) -> list[str]:
    return [sys.executable, "-P", __file__, "serve", address, "tensorflow" * tensorflow, *sys.path]


def worker_command(address: str, rays_command: Sequence[str]) -> list[str]:
    """What stands in for Ray's `python launcher.py [python flags] worker.py [flags]`."""
    worker = next(i for i, word in enumerate(rays_command) if word.endswith("default_worker.py"))
    return [sys.executable, "-I", "-S", __file__, "ask", address, *rays_command[worker:]]


def _ask(address: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        while server.connect_ex(address):  # If it never listens, it has ended, and so will all of this Ray.
            time.sleep(_RETRY_SECONDS)
        server.sendall(json.dumps([arguments, dict(os.environ)]).encode())


def _serve(address: str, tensorflow: str, *import_path: str) -> None:
    """Until the fork, nothing may start a thread, run an operation or open a GPU."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        sys.path[:] = map(os.path.abspath, import_path)
        from raybow.common.tensorflow.startup import default_variables, import_tensorflow_aloud

        gc.disable()
        with default_variables(OMP_NUM_THREADS="1"):  # NumPy would start a thread for each core.
            import numpy as np

            if tensorflow:
                import_tensorflow_aloud()
                import raybow.common.networks.network
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The raylet watches the forks, so nobody waits here.
        while True:
            with listener.accept()[0] as asker, asker.makefile("rb") as message:
                try:
                    sys.argv, environment = json.load(message)
                except ValueError:  # The asker was killed. The raylet will start another.
                    continue
            os.environ.update(environment)  # Ray reads some of the raylet's variables when it is imported.
            import raybow.runtime.ray.worker  # noqa: F401

            gc.freeze()  # A collection would write to the shared pages, and so copy them.
            if not os.fork():
                break
    gc.enable()
    os.setpgid(0, 0)  # When a worker dies, the raylet kills its group.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    np.random.seed()  # Simulators that use the global generator must not all play the same episodes.
    sys.argv = [word for word in sys.argv if word.partition("=")[0] not in _LAUNCHER_FLAGS]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    (_ask if sys.argv[1] == "ask" else _serve)(*sys.argv[2:])

"""Makes the workers of a private Ray by forking one process that has imported TensorFlow and Ray.

The imports then cost their seconds and their memory once, and a lost worker is back at once. Linux only.

This file is the program of both ends, and is run by path. `serve` is the process that forks. `ask` is what
the raylet starts in place of a worker: it hands its arguments and its environment over, and ends.
"""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence

_RETRY_SECONDS = 0.02
# Ray's launcher would take these for itself. They describe runtime environments, which raybow does not use.
_LAUNCHER_FLAGS = ("--language", "--serialized-runtime-env-context")


def server_command(address: str) -> list[str]:
    return [sys.executable, "-P", __file__, "serve", address, *sys.path]


def worker_command(address: str, rays_command: Sequence[str]) -> list[str]:
    """What stands in for Ray's `python launcher.py [python flags] worker.py [flags]`."""
    worker = next(i for i, word in enumerate(rays_command) if word.endswith("default_worker.py"))
    return [sys.executable, "-I", "-S", __file__, "ask", address, *rays_command[worker:]]


def import_tensorflow_aloud() -> None:
    """As a worker does: what it prints goes to Ray's logs."""
    from raybow.common.tensorflow.lazy_api import import_lazily
    from raybow.common.tensorflow.startup import default_variables, import_tensorflow

    import_lazily()
    with default_variables(TF_CPP_MIN_LOG_LEVEL="0"):
        import_tensorflow(onednn=True, start=False)


def _ask(address: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        while server.connect_ex(address):  # If it never listens, it has ended, and so will all of this Ray.
            time.sleep(_RETRY_SECONDS)
        server.sendall(json.dumps([arguments, dict(os.environ)]).encode())


def _serve(address: str, *import_path: str) -> None:
    """Returns only in the forks. Nothing here may start a thread, run an operation or open a GPU."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        sys.path[:] = map(os.path.abspath, import_path)
        import gc

        from raybow.common.tensorflow.startup import default_variables

        gc.disable()
        with default_variables(OMP_NUM_THREADS="1"):  # NumPy would start a thread for each core.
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
                gc.enable()
                return


def _work() -> None:
    import runpy

    import numpy as np

    os.setpgid(0, 0)  # When a worker dies, the raylet kills its group.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    np.random.seed()  # Simulators that use the global generator must not all play the same episodes.
    sys.argv = [word for word in sys.argv if word.partition("=")[0] not in _LAUNCHER_FLAGS]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        _ask(*sys.argv[2:])
    else:
        _serve(*sys.argv[2:])
        _work()

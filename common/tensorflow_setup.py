"""Imports TensorFlow quickly and quietly, with the thread pools that a role should have."""

import contextlib
import gc
import importlib
import os
import platform
import sys

# TensorFlow imports this module, and with it all of Keras, unless that fails. Only a user's own torso
# needs Keras, and it is a third of the time that a worker takes to start.
_EAGER_KERAS = "keras.src.optimizers"


def size_pools(threads: int, *, side_by_side: bool = False) -> None:
    """Takes effect if TensorFlow has run nothing yet. 0 threads are one for each core.

    With `side_by_side`, two programs can run at once, or two branches of one.
    """
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    os.environ["TF_NUM_INTEROP_THREADS"] = str(1 + side_by_side)
    flags = [
        # Compiling in pieces takes half as much work again, while all workers want the cores to start.
        "--xla_cpu_parallel_codegen_split_count=1",
        # Reused buffers stay in the cache. These operations are too short to gain from running at once.
        "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "--xla_cpu_prefer_vector_width=512",  # Where there is AVX-512, XLA would use half of it.
    ]
    if threads == 1:  # Each program then stays on the thread that calls it.
        flags += ["--xla_disable_hlo_passes=cpu-parallel-task-assigner", "--xla_cpu_multi_thread_eigen=false"]
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def import_tensorflow(threads: int | None = None, *, onednn: bool = False) -> None:
    """Does nothing in a process that has imported TensorFlow already, whose settings stay its own."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if threads is not None:
        size_pools(threads)
    if onednn and platform.machine() == "x86_64":
        # By default only recent processors get oneDNN, whose large convolutions are twice as fast.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with contextlib.ExitStack() as undo:
        if "keras" not in sys.modules:
            sys.modules[_EAGER_KERAS] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, _EAGER_KERAS)
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        # Its libraries greet on standard error while they load, whatever the log level.
        stderr = os.dup(2)
        undo.callback(os.close, stderr)
        undo.callback(os.dup2, stderr, 2)
        os.dup2(undo.enter_context(open(os.devnull, "w")).fileno(), 2)
        importlib.import_module("tensorflow")

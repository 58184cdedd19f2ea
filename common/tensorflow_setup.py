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


def import_tensorflow(
    threads: int | None = None, *, onednn: bool = False, side_by_side: bool = False
) -> None:
    """Does nothing in a process that has imported TensorFlow already, whose settings stay its own.

    With `side_by_side`, threads run different programs and never share an operation of one.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if threads is not None:
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
        os.environ["TF_NUM_INTEROP_THREADS"] = str(threads if side_by_side else 1)
        # Compiling in pieces takes half as much work again, while all workers want the cores to start.
        whole = " --xla_disable_hlo_passes=cpu-parallel-task-assigner --xla_cpu_multi_thread_eigen=false"
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1" + whole * side_by_side)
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

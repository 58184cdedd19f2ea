"""Imports and starts TensorFlow quickly and quietly, with the thread pools that a role should have.

TensorFlow takes these settings from environment variables. They are set only while it reads them, since a
simulator in the same process, or a program that it starts, would obey them too.
"""

import contextlib
import gc
import importlib
import os
import platform
import sys
from collections.abc import Iterator

from raybow.common.tensorflow.cache import program_folder
from raybow.common.utils.output import redirected

# TensorFlow imports this module, and with it all of Keras, unless that fails. Only a user's own torso
# needs Keras, and it would double the processor time of the import.
_EAGER_KERAS = "keras.src.optimizers"


@contextlib.contextmanager
def default_variables(**values: str) -> Iterator[None]:
    """Within the block, sets those environment variables that the user has not."""
    ours = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)


def start_tensorflow(
    threads: int | None = None, *, side_by_side: bool = False, cache: bool = False, gpu: bool = True
) -> None:
    """Sets up threads, XLA and devices, if TensorFlow has run nothing yet. `threads=0` means all cores.

    With `side_by_side`, two programs can run at once, or two branches of one. With `cache`, what XLA
    compiles is kept for later processes.
    """
    import tensorflow as tf

    variables = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if threads is not None:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(1 + side_by_side)
        flags = [
            # Compiling in pieces takes half as much work again, while all workers want the cores to start.
            "--xla_cpu_parallel_codegen_split_count=1",
            # Reused buffers stay in the cache. These operations are too short to gain from running at once.
            "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
            "--xla_cpu_prefer_vector_width=512",  # Where there is AVX-512, XLA would use half of it.
        ]
        if threads == 1:  # Each program then stays on the thread that calls it.
            flags += [
                "--xla_disable_hlo_passes=cpu-parallel-task-assigner",
                "--xla_cpu_multi_thread_eigen=false",
            ]
        variables["XLA_FLAGS"] = " ".join(flags)
    if cache and (folder := program_folder(tf.__version__, os.environ.get("XLA_FLAGS", variables))):
        # For the CPU only: a GPU's programs also depend on its model and its libraries.
        options = f"--tf_xla_persistent_cache_directory={folder} --tf_xla_persistent_cache_device_types=CPU"
        variables["TF_XLA_FLAGS"] = options
    # The first operation opens the devices, and the first compilation reads XLA's flags for good.
    # This one is for the CPU: a GPU that cannot compile is for `require_gpu` to report.
    with default_variables(**variables):
        if not gpu:
            tf.config.set_visible_devices([], "GPU")
        with tf.device("CPU"):
            tf.function(lambda x: x, jit_compile=True, autograph=False)(tf.zeros([]))
    if tf.config.get_visible_devices("GPU"):
        # Recent GPUs would round the factors of float32 products to 11 of their 24 bits.
        tf.config.experimental.enable_tensor_float_32_execution(False)


def import_tensorflow(threads: int | None = None, *, onednn: bool = False, start: bool = True) -> None:
    """Does nothing in a process that has imported TensorFlow already, whose settings stay its own."""
    if "tensorflow" in sys.modules:
        return
    # By default only recent processors get oneDNN, whose large convolutions are twice as fast.
    fast = {"TF_ENABLE_ONEDNN_OPTS": "1"} if onednn and platform.machine() == "x86_64" else {}
    with contextlib.ExitStack() as undo:
        undo.enter_context(default_variables(TF_CPP_MIN_LOG_LEVEL="3", **fast))
        # TensorFlow's import sets these itself.
        for name in {"TF2_BEHAVIOR", "TPU_ML_PLATFORM", "TPU_ML_PLATFORM_VERSION"} - set(os.environ):
            undo.callback(os.environ.pop, name, None)
        if "keras" not in sys.modules:
            sys.modules[_EAGER_KERAS] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, _EAGER_KERAS)
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        # Its libraries print to standard error while they load, whatever the log level.
        undo.enter_context(redirected(2, to=undo.enter_context(open(os.devnull, "w")).fileno()))
        undo.callback(sys.setdlopenflags, sys.getdlopenflags())
        sys.setdlopenflags(os.RTLD_LAZY)  # Few of its symbols are ever called, and binding all takes 0.3 s.
        importlib.import_module("tensorflow")
        if start:
            start_tensorflow(threads)


def import_tensorflow_aloud() -> None:
    """For a worker, whose output goes to Ray's logs. `start_tensorflow` is left to the caller."""
    with default_variables(TF_CPP_MIN_LOG_LEVEL="0"):
        import_tensorflow(onednn=True, start=False)

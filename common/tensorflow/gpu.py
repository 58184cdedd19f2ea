"""Says why TensorFlow cannot use a GPU. By itself it falls back to the CPU, and names no library."""

import ctypes
import os
import platform

import tensorflow as tf

from raybow.common.errors import UsageError

# What TensorFlow 2.22 is compiled against. A test compares these with the headers in its wheel.
CUDA_MAJOR = 12
CUDNN = (9, 10)
LIBRARIES = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcufft.so.11",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libcudnn.so.9",
)
"""TensorFlow lists no GPU unless all of these load."""

_DRIVER, _MANAGEMENT = "libcuda.so.1", "libnvidia-ml.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_INSTALL_EXTRA = 'Install raybow\'s gpu extra on this machine. In the checkout, run: pip install ".[gpu]"'
_INSTALL_DRIVER = "Install NVIDIA's driver, or start the container with its GPUs (docker run --gpus all)."


def require_gpu(key: str) -> None:
    """Raises a `UsageError` unless TensorFlow can compile for a GPU. `key` is the setting that wants one."""
    if reason := why_no_gpu():
        raise UsageError(f"TensorFlow cannot use a GPU. {reason}\nOr set {key}=false to run on the CPU.")


def why_no_gpu() -> str:
    """The cause on one line, and its fix on the next. Empty if a GPU is usable. Start TensorFlow first."""
    if tf.config.get_visible_devices("GPU"):
        return _cudnn_fault() or _compiler_fault()
    if tf.config.list_physical_devices("GPU"):
        return "This process has hidden its GPUs.\nRemove the call of tf.config.set_visible_devices."
    if platform.system() == "Darwin":
        return "It has no support for a Mac's GPU.\nUse a machine with one of NVIDIA's."
    if not tf.test.is_built_with_cuda():
        return (
            "This TensorFlow is built without CUDA.\n"
            "Install the package tensorflow, not tensorflow-cpu, on Linux for x86-64."
        )
    return (
        _hidden()
        or _driver_fault()
        or _library_fault()
        or "The driver has a GPU and CUDA's libraries load, but TensorFlow ignores it: it may be too old.\n"
        "For TensorFlow's reason, run: python -c 'import tensorflow as tf; tf.config.list_physical_devices()'"
    )


def _hidden() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or visible.strip()[:1] not in ("", "-"):
        return ""
    return f"CUDA_VISIBLE_DEVICES={visible!r} hides all GPUs.\nUnset it before raybow or Ray starts."


def _driver_fault() -> str:
    if error := _load_error(_DRIVER):
        return f"There is no NVIDIA driver ({error}).\n{_INSTALL_DRIVER}"
    driver, count = ctypes.CDLL(_DRIVER), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        return (
            f"NVIDIA's driver does not start: {(name.value or b'an error').decode()} ({status}).\n"
            "See what nvidia-smi says. After an upgrade of the driver, restart the machine."
        )
    if not count.value:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        among = "" if visible is None else f" among CUDA_VISIBLE_DEVICES={visible!r}"
        return f"NVIDIA's driver sees no GPU{among}.\nSee which ones nvidia-smi -L lists."
    if error := _load_error(_MANAGEMENT):
        return f"A part of NVIDIA's driver is missing ({error}).\n{_INSTALL_DRIVER}"
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    if major < CUDA_MAJOR:
        return f"NVIDIA's driver is for CUDA {major}.{minor}, and TensorFlow needs {CUDA_MAJOR}.\nUpgrade it."
    return ""


def _library_fault() -> str:
    """TensorFlow has tried them all by now, so those from pip's folders are found by their names too."""
    missing = [name for name in LIBRARIES if _load_error(name)]
    return f"CUDA's libraries do not load: {', '.join(missing)}.\n{_INSTALL_EXTRA}" if missing else ""


def _cudnn_fault() -> str:
    """TensorFlow lists the GPU whatever the version, and fails at its first compilation."""
    if _load_error(LIBRARIES[-1]):  # It is another maker's GPU.
        return ""
    version = ctypes.CDLL(LIBRARIES[-1]).cudnnGetVersion()
    major, minor = version // 10_000, version // 100 % 100
    if (major, minor) >= CUDNN:
        return ""
    return (
        f"cuDNN {major}.{minor} is too old: TensorFlow needs {CUDNN[0]}.{CUDNN[1]}.\n"
        "One in LD_LIBRARY_PATH, or one that another package has loaded, comes before pip's.\n"
        f"{_INSTALL_EXTRA}"
    )


def _compiler_fault() -> str:
    try:
        with tf.device("GPU"):
            tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.constant([0.0, 1.0])).numpy()
    except tf.errors.OpError as error:
        cause = error.message.strip().partition("\n")[0]
        return (
            f"XLA cannot run a program on the GPU: {cause}\n"
            f"See in nvidia-smi that it has free memory. If it has, ptxas may be missing.\n{_INSTALL_EXTRA}"
        )
    return ""


def _load_error(library: str) -> str:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return str(error)
    return ""

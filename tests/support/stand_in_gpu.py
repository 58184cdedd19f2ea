"""Runs a command with a stand-in for a GPU, which COMPUTES NOTHING: its kernels return without running.

Usage: python tests/support/stand_in_gpu.py COMMAND ...

It shows where TensorFlow places variables and operations, and whether XLA compiles them for a GPU. Copies
are real, and all other results are junk. Only a program without functions such as exp compiles, unless the
package nvidia-cuda-nvcc-cu12 (40 MB) can be imported, which brings the real ptxas and libdevice.
Convolutions compile, but running one fails in cuDNN, as does a graph whose shapes depend on computed values.

The variables STAND_IN_CAPABILITY (86), STAND_IN_CUDNN (91002), STAND_IN_DRIVER (12090) and
STAND_IN_INIT_ERROR (0) change what it claims to be.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = (
    *("libcuda.so.1", "libnvidia-ml.so.1", "libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12"),
    *("libcufft.so.11", "libcusolver.so.11", "libcusparse.so.12", "libcudnn.so.9"),
)
_PTXAS = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release 12.9, V12.9.86" && exit
while [ $# -gt 0 ]; do [ "$1" = -o ] && echo nothing > "$2"; shift; done
exit 0
"""


def why_not() -> str:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "TensorFlow is built with CUDA only for Linux on x86-64"
    return "" if shutil.which("gcc") else "the stand-in for a GPU needs gcc"


def build(folder: Path) -> dict[str, str]:
    """The environment variables under which a new process finds it."""
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "stand_in.so", source], check=True)
    for name in NAMES:
        (folder / name).symlink_to("stand_in.so")
    toolkit = next((x for path in sys.path if (x := Path(path, "nvidia", "cuda_nvcc")).is_dir()), folder)
    (folder / "bin").mkdir()
    (folder / "bin/ptxas").write_text(_PTXAS)
    (folder / "bin/ptxas").chmod(0o755)
    flags = [
        f"--xla_gpu_cuda_data_dir={toolkit}",
        "--xla_gpu_autotune_level=0",  # It would compare the results of kernels.
        "--xla_gpu_enable_command_buffer=",  # The stand-in has no CUDA graphs.
        os.environ.get("XLA_FLAGS", ""),
    ]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "CUDA_VISIBLE_DEVICES": "0",
        "XLA_FLAGS": " ".join(flags),
        "TF_XLA_FLAGS": "",  # What it compiles must not end up in a cache.
    }


if __name__ == "__main__":
    if why_not() or len(sys.argv) < 2:
        sys.exit(why_not() or __doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | build(Path(scratch))).returncode)

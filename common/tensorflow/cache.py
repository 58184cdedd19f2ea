"""Where XLA keeps the programs that it has compiled, for later runs on this machine."""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

_MOST_BYTES, _LEAST_FREE_BYTES = 2**28, 2**30


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "raybow"


def program_folder(*made_with: object) -> Path | None:
    """A folder for this processor and these options, since XLA checks neither when it loads a program.

    Returns `None` if the folder is not safely writable, since a failed write fails the compilation.
    """
    key = zlib.crc32(repr([__cpu_features__, made_with]).encode())
    with contextlib.suppress(OSError, RuntimeError):
        folder = cache_root() / "xla" / f"{key:08x}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune(_MOST_BYTES)
        roomy = shutil.disk_usage(folder).free > _LEAST_FREE_BYTES
        # XLA's flags are split at spaces.
        if roomy and os.access(folder, os.W_OK) and len(str(folder).split()) == 1:
            return folder
    return None


@contextlib.contextmanager
def cleared_on_failure() -> Iterator[None]:
    """Empties the cache after an error of TensorFlow's: a damaged program would fail every later run too."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("tensorflow."):
            with contextlib.suppress(OSError, RuntimeError):
                _prune(-1)
        raise


def _prune(most_bytes: int) -> None:
    total = 0
    with contextlib.suppress(FileNotFoundError):  # Another worker is pruning too.
        for file in sorted(cache_root().glob("xla/*/*"), key=lambda file: -file.stat().st_mtime):
            if (total := total + file.stat().st_size) > most_bytes:
                file.unlink()

"""Writes files atomically, and packs snapshots as `.npz` archives that hold no code."""

import contextlib
import errno
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from raybow.common.errors import RunError, UsageError
from raybow.common.messages import Snapshot, prefixed, under

FORMAT = 3
"""The version of all that a run stores."""

# Format 2 has a layer that predicted masks, in policies, the learner's state and the league. It is left out.
_MASK_PREDICTOR = re.compile(
    r"arrays/((online|target|average|published|adam/[mv]|\d+)/)?legality/(kernel|bias)"
)


class Damaged(Exception):
    """A stored file is missing, cut short or changed."""


def require_known_format(version: object, what: object) -> None:
    if not isinstance(version, int) or version > FORMAT:
        raise UsageError(
            f"{what} has format {version}, and this raybow reads up to {FORMAT}. Upgrade raybow."
        )


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = (
            f"the disk is full ({error.strerror}). Free some space" if full else f"{error.strerror}. Fix that"
        )
        raise RunError(
            f"Cannot write {path}: {cause}, then resume. Earlier checkpoints are intact."
        ) from None


def write_whole(
    path: Path, content: bytes | Snapshot, *, durable: bool = True, private: bool = False
) -> None:
    """Replaces a file atomically. `durable`: it outlives a power cut. `private`: only its owner reads it."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                if private:
                    os.fchmod(file.fileno(), 0o600)
                _pack(content, file) if isinstance(content, Snapshot) else file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        if durable:
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def _pack(snapshot: Snapshot, file: BinaryIO) -> None:
    """An `.npz` archive: `values` holds JSON as bytes, and the arrays are under `arrays/`."""
    values = np.frombuffer(json.dumps(snapshot.values).encode(), np.uint8)
    np.savez(file, allow_pickle=False, values=values, **prefixed("arrays/", snapshot.arrays))


def unpack(content: bytes | BinaryIO, prefix: str = "") -> Snapshot:
    """Reads only the arrays whose names start with `prefix`."""
    try:
        with np.load(
            io.BytesIO(content) if isinstance(content, bytes) else content, allow_pickle=False
        ) as archive:
            names = (name for name in archive if not _MASK_PREDICTOR.fullmatch(name))
            arrays = {name: archive[name] for name in names if name.startswith(f"arrays/{prefix}")}
            return Snapshot(json.loads(archive["values"].tobytes()), under("arrays/", arrays))
    except MemoryError:
        raise
    except Exception as error:  # What one wrong bit raises depends on which header it is in.
        raise Damaged(str(error)) from None

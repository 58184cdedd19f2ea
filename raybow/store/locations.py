"""Opens a run by its location: a path, or a storage URI."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raybow.common.errors import UsageError
from raybow.common.tensorflow.cache import cache_root
from raybow.store.run_directory import RunDirectory

Location = str | os.PathLike[str]


def is_uri(location: Location) -> bool:
    return isinstance(location, str) and re.match(r"[A-Za-z][\w+.-]*(://|::)", location) is not None


def for_writing(location: Location) -> RunDirectory:
    if not is_uri(location):
        return RunDirectory(Path(location))
    if "::" in str(location):  # A cache would hide that another command has taken the run over.
        plain = str(location).rpartition("::")[2]
        raise UsageError(f"A run cannot be written to the chained URL {location}. Name the store: {plain}")
    name = hashlib.sha256(str(location).rstrip("/").encode()).hexdigest()[:16]
    return _remote(str(location), cache_root() / name)


@contextlib.contextmanager
def for_reading(location: Location) -> Iterator[RunDirectory]:
    with contextlib.ExitStack() as stack:
        if is_uri(location):
            directory = _remote(str(location), Path(stack.enter_context(tempfile.TemporaryDirectory())))
        else:
            directory = RunDirectory(Path(location))
        yield directory


def _remote(uri: str, local: Path) -> RunDirectory:
    from raybow.store.remote_directory import RemoteDirectory

    return RemoteDirectory(uri, local)

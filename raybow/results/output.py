"""Puts a result where the user asked for it, whole or not at all."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raybow.common.errors import UsageError
from raybow.store.locations import Location, is_uri


def local_path(location: Location) -> Path:
    if is_uri(location):
        raise UsageError(f"{location} is a URI. Write to a local path, and copy the result from there.")
    return Path(location).expanduser().absolute()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to make a file or folder at. That takes the place of `path` if the block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            partial = Path(folder, path.name)
            yield partial
            if partial.is_dir() and path.is_dir():
                shutil.rmtree(path)
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another place.") from None

"""One file of a checkpoint, with its checksum."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from raybow.common.messages import Snapshot
from raybow.store.files import Damaged, unpack, write_whole, writing


def checksum(pieces: Iterable[bytes]) -> str:
    length = crc = 0
    for piece in pieces:
        length, crc = length + len(piece), zlib.crc32(piece, crc)
    return f"{length}:{crc:08x}"


class Part(NamedTuple):
    """Reading raises `Damaged` if the file is not there, or does not match."""

    path: Path
    checksum: str

    @classmethod
    def write(cls, path: Path, snapshot: Snapshot) -> Self:
        write_whole(path, snapshot)
        with writing(path), path.open("rb") as file:
            return cls(path, _checksum_of(file))

    def verify(self) -> None:
        with self._opened():
            pass

    def read(self, prefix: str = "") -> Snapshot:
        """Reads only the arrays whose names start with `prefix`."""
        with self._opened() as file:
            return unpack(file, prefix)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        name = f"{self.path.parent.name}/{self.path.name}"
        try:
            with self.path.open("rb") as file:
                if _checksum_of(file) != self.checksum:
                    raise Damaged(f"{name} does not match its checksum")
                file.seek(0)
                yield file
        except OSError as error:
            raise Damaged(f"{name} cannot be read ({error.strerror})") from None


def _checksum_of(file: BinaryIO) -> str:
    return checksum(iter(lambda: file.read(2**20), b""))

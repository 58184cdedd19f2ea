"""Copies a run directory to and from a storage URI, where a whole checkpoint is at all times."""

import contextlib
import os
import posixpath
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from raybow.store.checkpoint import MANIFEST
from raybow.store.run_directory import STATUS

OWNER = "owner.json"


class Mirror:
    def __init__(self, files: Any, root: str, local: Path) -> None:
        """`files` is an fsspec file system."""
        self._files, self._root, self._local = files, root.rstrip("/"), local
        self._sent: dict[str, tuple[int, int]] = {}

    def read(self, name: str) -> bytes | None:
        self._files.invalidate_cache()
        try:
            return self._files.cat_file(f"{self._root}/{name}")
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        self._files.makedirs(self._root, exist_ok=True)
        self._files.pipe_file(f"{self._root}/.{name}.partial", content)
        self._files.mv(f"{self._root}/.{name}.partial", f"{self._root}/{name}")

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")

    def names(self, folder: str = "") -> list[str]:
        self._files.invalidate_cache()
        found = self._files.find(posixpath.join(self._root, folder))
        names = (posixpath.relpath(path, self._root) for path in found)
        # Hidden files are unfinished, and `..` would lead out of the directory.
        return [name for name in names if name != OWNER and not any(p[0] == "." for p in name.split("/"))]

    def download(self, names: Iterable[str]) -> None:
        """Passes over the files that are not there."""
        for name in names:
            (self._local / name).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self._files.get_file(f"{self._root}/{name}", str(self._local / name))
                self._sent[name] = _stamp(self._local / name)

    def upload(self) -> Iterable[None]:
        """Sends what has changed, and yields before each step. Old files go when all new are there."""
        with tempfile.TemporaryDirectory(prefix=".sending-", dir=self._local) as stage:
            # Each listing comes before that of the files which it vouches for, and is sent after them.
            status = self._link(stage, [STATUS])
            manifests = self._link(stage, sorted(name for name in self._listing() if name.endswith(MANIFEST)))
            rest = [name for name in self._listing() if name != STATUS and not name.endswith(MANIFEST)]
            names = self._link(stage, rest) + manifests + status
            if not all((self._local / name).exists() for name in manifests):
                return  # One was being removed. The next round has the checkpoint that replaced it.
            for name in names:
                yield
                if (stamp := _stamp(Path(stage, name))) != self._sent.get(name):
                    self._send(Path(stage, name), name)
                    self._sent[name] = stamp
        for name in sorted(self._sent.keys() - set(names), key=lambda n: not n.endswith(MANIFEST)):
            yield
            self.remove(name)
            del self._sent[name]
            if name.startswith("checkpoints/"):
                with contextlib.suppress(OSError):  # Not empty yet, or a store that has no folders.
                    self._files.rmdir(posixpath.dirname(f"{self._root}/{name}"))

    def _link(self, stage: str, names: list[str]) -> list[str]:
        """Hard links keep the files as they are now, however long sending them takes."""
        linked = []
        for name in names:
            Path(stage, name).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.link(self._local / name, Path(stage, name))
                linked.append(name)
        return linked

    def _send(self, source: Path, name: str) -> None:
        folder, file = posixpath.split(f"{self._root}/{name}")
        self._files.makedirs(folder, exist_ok=True)
        # A checkpoint's files are written once, and count only when their manifest has followed.
        once = name.startswith("checkpoints/") and file != MANIFEST
        self._files.put_file(str(source), f"{folder}/{file if once else f'.{file}.partial'}")
        if not once:
            self._files.mv(f"{folder}/.{file}.partial", f"{folder}/{file}")

    def _listing(self) -> list[str]:
        names = []
        for folder, children, files in os.walk(self._local):
            children[:] = [name for name in children if name[0] != "." and name != "ray"]
            names += [os.path.relpath(f"{folder}/{name}", self._local) for name in files if name[0] != "."]
        return names


def _stamp(file: Path) -> tuple[int, int]:
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns

"""Copies a run directory to and from a storage URI, where a whole checkpoint is at all times."""

import contextlib
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from raybow.store.checkpoint import MANIFEST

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
                self._sent[name] = self._stamp(name)

    def upload(self) -> Iterable[None]:
        """Sends what has changed, and yields before each step. Old files go when all new are there."""
        manifests = sorted(name for name in self._listing() if name.endswith(MANIFEST))
        # Listed after the manifests, so all that those name is among them.
        others = [name for name in self._listing() if not name.endswith(MANIFEST)]
        for name in others + manifests:
            yield
            try:
                stamp = self._stamp(name)
            except FileNotFoundError:
                if name in self._sent:
                    continue
                return  # A newer checkpoint has replaced this one. The next round sends that.
            if stamp != self._sent.get(name):
                self._send(name)
                self._sent[name] = stamp
        for name in sorted(self._sent.keys() - {*others, *manifests}, key=lambda n: not n.endswith(MANIFEST)):
            yield
            self.remove(name)
            del self._sent[name]
            if name.startswith("checkpoints/"):
                with contextlib.suppress(OSError):  # Not empty yet, or a store that has no folders.
                    self._files.rmdir(posixpath.dirname(f"{self._root}/{name}"))

    def _send(self, name: str) -> None:
        folder, file = posixpath.split(f"{self._root}/{name}")
        self._files.makedirs(folder, exist_ok=True)
        # A checkpoint's files are written once, and count only when their manifest has followed.
        once = name.startswith("checkpoints/") and file != MANIFEST
        self._files.put_file(str(self._local / name), f"{folder}/{file if once else f'.{file}.partial'}")
        if not once:
            self._files.mv(f"{folder}/.{file}.partial", f"{folder}/{file}")

    def _stamp(self, name: str) -> tuple[int, int]:
        stat = (self._local / name).stat()
        return stat.st_size, stat.st_mtime_ns

    def _listing(self) -> list[str]:
        return [
            os.path.relpath(os.path.join(folder, name), self._local)
            for folder, _, names in os.walk(self._local)
            for name in sorted(names)
            if name[0] != "." and os.path.relpath(folder, self._local).split("/")[:2] != ["logs", "ray"]
        ]

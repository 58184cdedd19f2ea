"""Copies a run directory to and from a storage URI, so that the store always holds a whole checkpoint."""

import contextlib
import os
import posixpath
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from raybow.store.checkpoint import MANIFEST
from raybow.store.files import is_private
from raybow.store.names import TOP_FILES, TOP_FOLDERS, local_entries, own_files
from raybow.store.run_directory import STATUS

Guard = Callable[[], None]
"""Called before each change to the store. It raises to forbid the change."""


class Mirror:
    """Touches only the run's own names. It avoids fsspec's `find`, which takes an error for an absent file.

    Each file is sent under a temporary name of this writer's and then renamed. So an upload that outlasts
    the writer's lease harms nothing, and a successor cancels it by removing the temporary file.
    """

    def __init__(self, files: Any, root: str, local: Path) -> None:
        """`files` is an fsspec file system."""
        self._files, self._root, self._local = files, root.rstrip("/"), local
        self.writer = secrets.token_hex(8)
        self._sent: dict[str, tuple[int, int]] = {}  # each file's size and time, as the store has it
        self._may_make_folders = False

    def create(self) -> None:
        """Makes the run's folder, but never the first part of its path: that would create a bucket."""
        self._may_make_folders = self._files.exists(re.sub(r"(?<=[^/])/.*", "", self._root))
        self._make_folder(self._root)

    def read(self, name: str) -> bytes | None:
        self._files.invalidate_cache()
        try:
            return self._files.cat_file(f"{self._root}/{name}")
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes, guard: Guard = lambda: None) -> None:
        with self._replacing(name, "write", guard) as temporary:
            self._files.pipe_file(temporary, content)

    def cancel_writes_of(self, writer: str | None) -> None:
        if writer and writer.isalnum():
            self.remove(f".{writer}.write.partial")
            self.remove(f".{writer}.upload.partial")

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")

    def holds(self, name: str) -> bool:
        self._files.invalidate_cache()
        try:
            return self._files.info(f"{self._root}/{name}")["type"] != "directory"
        except FileNotFoundError:
            return False

    def names(self) -> list[str]:
        return list(own_files(self._entries))

    def download(self, name: str) -> None:
        (self._local / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(("config.yaml", MANIFEST)):  # These may hold secrets.
            (self._local / name).touch(0o600)
        self._files.get_file(f"{self._root}/{name}", str(self._local / name))
        self._sent[name] = _stamp(self._local / name)

    def upload(self, guard: Guard) -> None:
        """Sends what has changed. Old files are removed only after all new ones have arrived."""
        with tempfile.TemporaryDirectory(prefix=".sending-", dir=self._local) as stage:
            # The status and the manifests refer to other files, so they are linked first and sent last.
            status = self._link(stage, [STATUS])
            manifests = self._link(stage, sorted(name for name in self._listing() if name.endswith(MANIFEST)))
            rest = [name for name in self._listing() if name != STATUS and not name.endswith(MANIFEST)]
            names = self._link(stage, rest) + manifests + status
            if not all((self._local / name).exists() for name in manifests):
                return  # One was being removed. The next round has the checkpoint that replaced it.
            for name in names:
                if (stamp := _stamp(Path(stage, name))) != self._sent.get(name):
                    self._send(Path(stage, name), name, guard)
                    self._sent[name] = stamp
        gone = sorted(self._sent.keys() - set(names), key=lambda name: not name.endswith(MANIFEST))
        for name in gone:
            guard()
            self.remove(name)
            del self._sent[name]
        for folder in {posixpath.dirname(name) for name in gone if name.startswith("checkpoints/")}:
            if not self._entries(folder):  # Some stores, such as HDFS, would remove its content too.
                guard()
                with contextlib.suppress(OSError):  # A store that has no folders.
                    self._files.rmdir(f"{self._root}/{folder}")

    def _link(self, stage: str, names: list[str]) -> list[str]:
        """Hard links keep the files as they are now, however long sending them takes."""
        linked = []
        for name in names:
            Path(stage, name).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.link(self._local / name, Path(stage, name))
                linked.append(name)
        return linked

    def _send(self, source: Path, name: str, guard: Guard) -> None:
        with self._replacing(name, "upload", guard) as temporary:
            self._make_folder(posixpath.dirname(f"{self._root}/{name}"))
            if is_private(source) and isinstance(self._files, LocalFileSystem):
                Path(temporary).touch(0o600)  # Other stores have access rules of their own.
            self._files.put_file(str(source), temporary)

    @contextlib.contextmanager
    def _replacing(self, name: str, purpose: str, guard: Guard) -> Iterator[str]:
        """Gives a path to write to, and renames that to `name` if the guard still allows it."""
        temporary = f"{self._root}/.{self.writer}.{purpose}.partial"
        guard()
        try:
            yield temporary
            guard()
            self._files.mv(temporary, f"{self._root}/{name}")
        except Exception:
            with contextlib.suppress(Exception):
                self._files.rm_file(temporary)
            raise

    def _make_folder(self, path: str) -> None:
        if self._may_make_folders:
            self._files.makedirs(path, exist_ok=True)

    def _entries(self, folder: str) -> list[str]:
        if not folder:  # It may hold any number of other people's files.
            return [*filter(self.holds, TOP_FILES), *TOP_FOLDERS]
        self._files.invalidate_cache()
        path = f"{self._root}/{folder}"
        try:
            self._files.info(path)  # Asked to list what is absent, S3's file system lists the parent.
            return [posixpath.basename(found.rstrip("/")) for found in self._files.ls(path, detail=False)]
        except FileNotFoundError:
            return []

    def _listing(self) -> list[str]:
        return list(own_files(lambda folder: local_entries(self._local / folder)))


def _stamp(file: Path) -> tuple[int, int]:
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns

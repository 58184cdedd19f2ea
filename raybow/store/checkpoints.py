"""A run's checkpoints: writes new ones, finds the newest whole one, and keeps the last two."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.messages import Snapshot
from raybow.common.redaction import secrets_in
from raybow.replay.protocol import ShardRole
from raybow.store.checkpoint import MANIFEST, Checkpoint, manifest_bytes
from raybow.store.files import Damaged, write_whole, writing
from raybow.store.names import is_own, is_own_folder, local_entries
from raybow.store.parts import Part
from raybow.store.transfer import Ask, Token, Writer

_UNFINISHED = re.compile(r"^\.(.+)\.partial$")
# A shard gives the learner nothing while it writes one.
_SEGMENT_BYTES = 4 * 2**20


class Checkpoints:
    """A checkpoint exists once its manifest does, and that is written last.

    Chunks never change, so each is written once, into a segment file that later checkpoints share.
    """

    def __init__(self, run_directory: Path) -> None:
        self._root = run_directory / "checkpoints"
        self.newest: Checkpoint | None = None

    def open(self, tell: Callable[[str], None]) -> Checkpoint | None:
        """Finds the newest whole checkpoint. Failing that, one that lacks only a part of its replay."""
        folders = self._folders()
        self.newest, salvage, faults = None, None, []
        for folder in reversed(folders):
            try:
                checkpoint = Checkpoint(folder)
                checkpoint.verify()
                if damaged := checkpoint.damaged_segments():
                    salvage = salvage or (checkpoint, damaged)
                    raise Damaged(f"{damaged[0]} is missing or does not match its checksum")
            except Damaged as error:
                faults.append(f"Checkpoint {folder.name} is damaged: {error}.")
                continue
            if faults:
                tell(f"{' '.join(faults)} Falling back to checkpoint {folder.name}.")
            self.newest = checkpoint
            return checkpoint
        if salvage:
            self.newest, damaged = salvage
            self.newest.segments = {
                name: sum_ for name, sum_ in self.newest.segments.items() if name not in damaged
            }
            tell(
                f"{' '.join(faults)} Using checkpoint {self.newest.folder.name} without that part of "
                "the replay."
            )
        elif any((folder / MANIFEST).exists() for folder in folders):
            raise UsageError(f"{' '.join(faults)} No whole checkpoint is left in {self._root}.")
        return self.newest

    def write(
        self,
        run: dict[str, Any],
        parts: Mapping[str, Snapshot | Ask],
        shards: Sequence[Ask],
        written: Callable[[str, Part], object] = lambda name, part: None,
    ) -> None:
        """Stores the driver's values, the named snapshots or those of the workers, and the shards."""
        number = max((int(folder.name) for folder in self._folders()), default=0) + 1
        while os.path.lexists(folder := self._root / f"{number:08}"):  # Someone else has that name.
            number += 1
        # Under a name that the manifest's writing takes over, and that a crash leaves to be pruned.
        token = Token(folder / f".{MANIFEST}.partial", secrets.token_bytes(16))
        files: dict[str, str] = {}
        segments: dict[str, str] = {}

        def put(name: str, source: Snapshot | Ask) -> None:
            path = self._path(file := f"{folder.name}/{name}.npz")
            part = (
                Part.write(path, source)
                if isinstance(source, Snapshot)
                else Writer(source, token).snapshot(path)
            )
            files[file] = part.checksum
            written(name, part)

        try:
            with writing(folder):
                folder.mkdir(parents=True)
                token.path.write_bytes(token.content)
            for name, source in parts.items():
                put(name, source)
            homes = self._stored_chunks()
            known = dict(self.newest.segments) if self.newest else {}
            for index, ask in enumerate(shards):
                writer, (values, arrays) = Writer(ask, token), ask(ShardRole.snapshot)
                ids, step = arrays["ids"].tolist(), max(1, _SEGMENT_BYTES // values["chunk_bytes"])
                new = [chunk_id for chunk_id in ids if chunk_id not in homes]
                for count, first in enumerate(range(0, len(new), step)):
                    name = f"replay/{folder.name}-{count:06}-{index}.npz"
                    part, held = writer.segment(
                        self._path(name), new[first : first + step], values["chunk_bytes"]
                    )
                    known |= {name: part.checksum} if part else {}
                    homes |= dict.fromkeys(held, name)
                used = sorted({homes[chunk_id] for chunk_id in ids if chunk_id in homes})
                numbers = {name: number for number, name in enumerate(used)}
                # -1 marks a chunk that was evicted before it could be written.
                places = np.array([numbers.get(homes.get(chunk_id, ""), -1) for chunk_id in ids], np.int32)
                put(f"replay-{index}", Snapshot(values | {"segments": used}, arrays | {"homes": places}))
                segments |= {name: known[name] for name in used}
            body = {"run": run, "shards": len(shards), "files": files, "segments": segments}
            write_whole(folder / MANIFEST, manifest_bytes(body), private=bool(secrets_in(run)))
        except Exception:
            with contextlib.suppress(OSError):
                for segment in self._own_files(self._root / "replay"):
                    if segment.name.startswith(folder.name):
                        segment.unlink()
                self._remove(folder)
            raise
        previous, self.newest = self.newest, Checkpoint(folder)
        self._prune([kept for kept in (previous, self.newest) if kept])

    def _stored_chunks(self) -> dict[int, str]:
        with contextlib.suppress(Damaged):  # Then everything is written afresh.
            return self.newest.homes() if self.newest else {}
        return {}

    def _path(self, name: str) -> Path:
        if not is_own(f"{self._root.name}/{name}"):
            raise ValueError(f"{name} is not among the names of store/names.py, so it would never be pruned.")
        return self._root / name

    def _folders(self) -> list[Path]:
        """An empty one is a cut-off writer's. One that holds only other people's files is theirs."""
        named = (self._root / name for name in local_entries(self._root) if name.isdecimal())
        return [
            folder
            for folder in named
            if is_own_folder(f"{self._root.name}/{folder.name}")
            and folder.is_dir()
            and (self._own_files(folder) or not local_entries(folder))
        ]

    def _own_files(self, folder: Path) -> list[Path]:
        """The run's files in the folder, including those that a crash has left unfinished."""
        finished = {name: _UNFINISHED.sub(r"\1", name) for name in local_entries(folder)}
        return [
            folder / name for name in finished if is_own(f"{self._root.name}/{folder.name}/{finished[name]}")
        ]

    def _remove(self, folder: Path) -> None:
        if folder.is_symlink():  # The user has put it there, and keeps what it leads to.
            return
        (folder / MANIFEST).unlink(missing_ok=True)
        for file in self._own_files(folder):
            file.unlink()
        if not local_entries(folder):
            folder.rmdir()

    def _prune(self, kept: list[Checkpoint]) -> None:
        with writing(self._root):
            for folder in set(self._folders()) - {checkpoint.folder for checkpoint in kept}:
                self._remove(folder)
            for segment in self._own_files(self._root / "replay"):
                if not any(f"replay/{segment.name}" in checkpoint.segments for checkpoint in kept):
                    segment.unlink()

"""Moves a worker's state to and from a checkpoint's files, past the driver wherever the worker sees them."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from raybow.common.items import Chunk
from raybow.common.messages import Snapshot
from raybow.replay.protocol import ShardRole, StoredChunk
from raybow.store.files import Damaged
from raybow.store.parts import Part
from raybow.store.segments import from_segment, to_segment

Members = list[tuple[int, np.ndarray]]
"""The ids of the chunks that are wanted of a segment, each with its masses."""

# A larger message would not fit the gaps in Ray's object store.
_REQUEST_CHUNKS, _REQUEST_BYTES = 64, 2**19


class Ask(Protocol):
    def __call__(self, method: Callable[..., Any], *args: Any) -> Any:
        """Calls a method of one worker, and waits for the answer."""


class Stateful(Protocol):
    """The learner, or an actor."""

    def snapshot(self) -> Snapshot: ...
    def restore(self, snapshot: Snapshot) -> None: ...


class Token(NamedTuple):
    """A file with random content. Another machine may well have a run of its own under the same path."""

    path: Path
    content: bytes


class WorkerFiles:
    """The worker's end. Every other call is passed on to the worker."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._worker, name)

    def sees(self, token: Token) -> bool:
        with contextlib.suppress(OSError):
            folder = token.path.parent
            places = [folder, folder.parent, *folder.parent.glob("replay")]
            return token.path.read_bytes() == token.content and all(os.access(x, os.W_OK) for x in places)
        return False

    def write_snapshot(self, path: Path) -> Part:
        return Part.write(path, self._worker.snapshot())

    def write_segment(self, path: Path, ids: list[int]) -> tuple[Part | None, list[int]]:
        return _write_segment(path, self._worker.export(ids))

    def read_snapshot(self, part: Part) -> bool:
        """Returns whether the file was there, and whole."""
        with contextlib.suppress(Damaged):
            self._worker.restore(part.read())
            return True
        return False

    def read_segment(self, part: Part, members: Members) -> bool:
        with contextlib.suppress(Damaged):
            self._worker.load(stored_chunks(part, members))
            return True
        return False


class Writer:
    """The driver's end, for one worker and one checkpoint."""

    def __init__(self, ask: Ask, token: Token) -> None:
        self._ask, self._direct = ask, ask(WorkerFiles.sees, token)

    def snapshot(self, path: Path) -> Part:
        if self._direct:
            return self._ask(WorkerFiles.write_snapshot, path)
        return Part.write(path, self._ask(Stateful.snapshot))

    def segment(self, path: Path, ids: list[int], chunk_bytes: int) -> tuple[Part | None, list[int]]:
        """Also gives the ids that it holds. Some chunks, or all, may have been evicted meanwhile."""
        if self._direct:
            return self._ask(WorkerFiles.write_segment, path, ids)
        chunks: dict[int, Chunk] = {}
        step = min(_REQUEST_CHUNKS, max(1, _REQUEST_BYTES // chunk_bytes))
        for first in range(0, len(ids), step):
            chunks |= self._ask(ShardRole.export, ids[first : first + step])
        return _write_segment(path, chunks)


def restore_snapshot(ask: Ask, part: Part) -> None:
    if not ask(WorkerFiles.read_snapshot, part):
        ask(Stateful.restore, part.read())


def restore_segment(ask: Ask, part: Part, members: Members) -> None:
    if not ask(WorkerFiles.read_segment, part, members):
        ask(ShardRole.load, stored_chunks(part, members))


def stored_chunks(part: Part, members: Members) -> list[StoredChunk]:
    chunks = from_segment(part.read())
    return [StoredChunk(chunk_id, chunks[chunk_id], masses) for chunk_id, masses in members]


def _write_segment(path: Path, chunks: dict[int, Chunk]) -> tuple[Part | None, list[int]]:
    return Part.write(path, to_segment(chunks)) if chunks else None, list(chunks)

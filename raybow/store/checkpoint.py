"""Reads one checkpoint: a manifest, and the files whose checksums it lists."""

import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from raybow.common.messages import Arrays, Snapshot, under
from raybow.learner.protocol import POLICY
from raybow.replay.protocol import StoredChunk
from raybow.store.files import FORMAT, Damaged, require_known_format, unpack
from raybow.store.segments import from_segment

MANIFEST = "manifest.json"


def checksum(pieces: Iterable[bytes]) -> str:
    length = crc = 0
    for piece in pieces:
        length, crc = length + len(piece), zlib.crc32(piece, crc)
    return f"{length}:{crc:08x}"


def manifest_bytes(body: dict[str, Any]) -> bytes:
    body = {"format": FORMAT, **body}
    return json.dumps({**body, "checksum": checksum([json.dumps(body).encode()])}, indent=1).encode()


class Checkpoint:
    """Anything that reads raises `Damaged` for a file that does not match its checksum."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            intact = manifest.pop("checksum") == checksum([json.dumps(manifest).encode()])
        except FileNotFoundError:
            raise Damaged(f"it has no {MANIFEST}, as when its writer was cut off") from None
        except (OSError, ValueError, KeyError, AttributeError, TypeError):
            intact = False
        if not intact:
            raise Damaged(f"{folder.name}/{MANIFEST} does not match its checksum")
        require_known_format(manifest["format"], folder)
        self.run: dict[str, Any] = manifest["run"]
        self.files: dict[str, str] = manifest["files"]
        self.segments: dict[str, str] = manifest["segments"]
        self.shard_count: int = manifest["shards"]

    def verify(self) -> None:
        for name in self.files:
            self._content(name, self.files)

    def damaged_segments(self) -> list[str]:
        damaged = []
        for name in self.segments:
            try:
                self._content(name, self.segments)
            except Damaged:
                damaged.append(name)
        return damaged

    def part(self, name: str) -> Snapshot | None:
        """The snapshot of `learner`, `replay-0`, `actor-0` and so on, if there is one."""
        file = f"{self.folder.name}/{name}.npz"
        return unpack(self._content(file, self.files)) if file in self.files else None

    def policy_arrays(self) -> Arrays:
        return under(POLICY, unpack(self._content(f"{self.folder.name}/learner.npz", self.files)).arrays)

    def homes(self) -> dict[int, str]:
        """The segment that holds each chunk."""
        return {chunk_id: segment for segment, _, chunk_id, _ in self._chunks()}

    def chunks_of(self, shard: int, shards: int) -> Iterator[list[StoredChunk]]:
        """One shard's chunks, oldest first. If the number of shards has changed, they are dealt out anew."""
        wanted: dict[str, list[tuple[int, np.ndarray]]] = {}
        by_age = sorted(self._chunks(), key=lambda found: found[0])
        for turn, (segment, owner, chunk_id, masses) in enumerate(by_age):
            if shard == (owner if shards == self.shard_count else turn % shards):
                wanted.setdefault(segment, []).append((chunk_id, masses))
        for segment, members in wanted.items():
            chunks = from_segment(unpack(self._content(segment, self.segments)))
            yield [StoredChunk(chunk_id, chunks[chunk_id], masses) for chunk_id, masses in members]

    def _chunks(self) -> Iterator[tuple[str, int, int, np.ndarray]]:
        for shard in range(self.shard_count):
            snapshot = self.part(f"replay-{shard}")
            if snapshot is None:
                continue
            values, arrays = snapshot
            masses = np.split(arrays["masses"], np.cumsum(arrays["sizes"]))
            for chunk_id, home, mass in zip(arrays["ids"].tolist(), arrays["homes"], masses, strict=False):
                if home >= 0 and values["segments"][home] in self.segments:
                    yield values["segments"][home], shard, chunk_id, mass

    def _content(self, name: str, checksums: dict[str, str]) -> bytes:
        try:
            content = (self.folder.parent / name).read_bytes()
        except OSError as error:
            raise Damaged(f"{name} cannot be read ({error.strerror})") from None
        if checksum([content]) != checksums[name]:
            raise Damaged(f"{name} does not match its checksum")
        return content

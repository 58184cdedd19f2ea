"""Reads one checkpoint: a manifest, and the files whose checksums it lists."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from raybow.common.messages import Arrays, Snapshot, under
from raybow.learner.protocol import POLICY
from raybow.store.files import FORMAT, Damaged, require_known_format
from raybow.store.parts import Part, checksum
from raybow.store.transfer import Members

MANIFEST = "manifest.json"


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

    def __str__(self) -> str:
        return f"Checkpoint {self.folder.name}"

    def verify(self) -> None:
        for name in self.files:
            self._file(name).verify()

    def damaged_segments(self) -> list[str]:
        damaged = []
        for name in self.segments:
            try:
                self._file(name).verify()
            except Damaged:
                damaged.append(name)
        return damaged

    def file_of(self, name: str) -> Part | None:
        """The file of `learner`, `replay-0`, `actor-0` and so on, if there is one."""
        file = f"{self.folder.name}/{name}.npz"
        return self._file(file) if file in self.files else None

    def part(self, name: str) -> Snapshot | None:
        file = self.file_of(name)
        return file.read() if file else None

    def policy_arrays(self) -> Arrays:
        return under(POLICY, self._file(f"{self.folder.name}/learner.npz").read(POLICY).arrays)

    def homes(self) -> dict[int, str]:
        """The segment that holds each chunk."""
        return {chunk_id: segment for segment, _, chunk_id, _ in self._chunks()}

    def segments_of(self, shard: int, shards: int) -> list[tuple[Part, Members]]:
        """One shard's chunks, oldest first. If the number of shards has changed, they are dealt out anew."""
        wanted: dict[str, Members] = {}
        by_age = sorted(self._chunks(), key=lambda found: found[0])
        for turn, (segment, owner, chunk_id, masses) in enumerate(by_age):
            if shard == (owner if shards == self.shard_count else turn % shards):
                wanted.setdefault(segment, []).append((chunk_id, masses))
        return [(self._file(segment), members) for segment, members in wanted.items()]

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

    def _file(self, name: str) -> Part:
        return Part(self.folder.parent / name, self.files.get(name) or self.segments[name])

"""One shard of the replay: storage, a priority tree over it, and keys that tie the two together."""

import math
import secrets
import time

import numpy as np

from raybow.common.errors import RunError
from raybow.common.items import Chunk
from raybow.common.messages import Snapshot
from raybow.common.utils import seeding
from raybow.common.utils.memory import size_text
from raybow.replay.budget import MemoryBudget
from raybow.replay.layout import Layout
from raybow.replay.protocol import Draw, Feedback, ShardStats, StoredChunk
from raybow.replay.storage import Storage
from raybow.replay.tree import SumTree

_POSITION_BITS = 44
_LOWEST_PRIORITY = 1e-12


class _Stopwatch:
    seconds = 0.0

    def __enter__(self) -> None:
        self.seconds -= time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.monotonic()


class Shard:
    """An item's mass is its priority to the power of the exponent. No call ever blocks.

    A key is the shard's incarnation and the item's position, so it is never used twice.
    """

    def __init__(
        self, layout: Layout, priority_exponent: float, seed: int, index: int, incarnation: int
    ) -> None:
        self._layout = layout
        self._exponent = priority_exponent
        self._first_key = incarnation << _POSITION_BITS
        self._storage = Storage(layout)
        self._tree = SumTree(layout.items)
        self._rng = seeding.generator(seed, "shard", index, incarnation)
        self._first_priority = 1.0
        self._sampled = self._updated = self._stale = 0
        self._busy = _Stopwatch()
        self.budget, self._shrunk = MemoryBudget(), False

    def insert(self, chunk: Chunk, priorities: np.ndarray | None = None) -> None:
        with self._busy:
            if priorities is None:
                priorities = np.full(chunk.size, self._first_priority)
            self._store(StoredChunk(secrets.randbits(63), chunk, self._masses(priorities)))

    def sample(self, count: int, feedback: Feedback | None = None) -> Draw:
        """Applies the feedback, then draws with replacement in proportion to mass."""
        with self._busy:
            if feedback is not None:
                self._update(feedback)
            if not count or not self._storage.extents:
                return Draw(self._tree.total, np.empty(0, np.int64), np.empty(0), None)
            rows = self._tree.find(self._rng.random(count))
            self._sampled += count
            keys = self._first_key + self._storage.positions(rows)
            return Draw(self._tree.total, keys, self._tree.get(rows), self._storage.gather(rows))

    def stats(self) -> ShardStats:
        steps = self._layout.item.steps
        size, received = steps * (self._storage.end - self._storage.start), steps * self._storage.end
        counts = self._sampled, self._updated, self._stale
        return ShardStats(size, received, self._storage.bytes, *counts, self._busy.seconds, self._shrunk)

    def snapshot(self) -> Snapshot:
        """Which chunks are here, oldest first, and their masses. `export` gives their content."""
        storage = self._storage
        extents = np.array(storage.extents, np.int64).reshape(-1, 5)
        masses = self._tree.get(storage.rows(storage.start, storage.end)).astype(np.float32)
        values = {
            "start": storage.start,
            "rng": self._rng.bit_generator.state,
            "first_priority": self._first_priority,
        }
        held = storage.compressed_bytes + self._layout.fixed_bytes * len(masses) / self._layout.items
        values["chunk_bytes"] = math.ceil(held / max(1, len(extents))) or 1
        return Snapshot(values, {"ids": extents[:, 0], "sizes": extents[:, 2], "masses": masses})

    def export(self, ids: list[int]) -> dict[int, Chunk]:
        """The chunks with these ids, apart from those that have been evicted meanwhile."""
        wanted = set(ids)
        return {
            extent.id: self._storage.chunk(extent) for extent in self._storage.extents if extent.id in wanted
        }

    def restore(self, values: dict) -> None:
        """Continues the shard that saved these values. Its chunks follow through `load`."""
        self._storage.start = self._storage.end = values["start"]
        self._rng.bit_generator.state = values["rng"]
        self._first_priority = values["first_priority"]

    def load(self, chunks: list[StoredChunk]) -> None:
        for stored in chunks:
            chunk = stored.chunk
            if self._storage.fits(chunk):  # The shard may have become smaller than an old chunk.
                # A resumed run may have gained a field, as with a guide.
                blank = {
                    name: np.zeros((chunk.size, *field.shape), field.dtype)
                    for name, field in self._layout.item.fields.items()
                    if name not in chunk.items
                }
                self._store(stored._replace(chunk=chunk._replace(items=blank | chunk.items)))

    def _store(self, stored: StoredChunk) -> None:
        storage = self._storage
        start, end = storage.start, storage.end
        storage.append(stored.id, stored.chunk)
        shrinking = False
        while not self.budget.allows(storage.compressed_bytes) and len(storage.extents) > 1:
            storage.evict()
            self._shrunk = shrinking = True
        if storage.start > start:
            self._tree.set(storage.rows(start, storage.start), 0.0)
        self._tree.set(storage.rows(end, storage.end), stored.masses)
        if shrinking and storage.end - storage.start < self._layout.least_items:
            raise RunError(
                f"This machine's memory is nearly full, and the {size_text(storage.bytes)} that a shard has "
                "got do not even hold replay.min_size. Free some memory, or make the observations smaller."
            )

    def _update(self, feedback: Feedback) -> None:
        positions = feedback.keys - self._first_key
        live = (positions >= self._storage.start) & (positions < self._storage.end)
        rows = self._storage.rows_at(positions[live])
        self._tree.set(rows, self._masses(feedback.priorities[live]))
        self._first_priority = feedback.first_priority
        self._updated += len(rows)
        self._stale += live.size - len(rows)

    def _masses(self, priorities: np.ndarray) -> np.ndarray:
        if not np.isfinite(priorities).all():
            raise ValueError("A priority is NaN or infinite.")
        # float32 is what a checkpoint stores, so a restored tree is the same tree.
        return (np.maximum(priorities, _LOWEST_PRIORITY) ** self._exponent).astype(np.float32)

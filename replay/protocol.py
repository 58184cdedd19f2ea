"""What a shard is asked and what it answers."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from raybow.common.items import Chunk
from raybow.common.messages import Snapshot


class Feedback(NamedTuple):
    """New priorities for sampled items, and the priority that a new item should get."""

    keys: np.ndarray
    priorities: np.ndarray
    first_priority: float


class Draw(NamedTuple):
    """Items from one shard. Their chunk is `None` if none was asked for, or the shard is empty."""

    total_mass: float
    keys: np.ndarray
    masses: np.ndarray
    chunk: Chunk | None


class StoredChunk(NamedTuple):
    """A chunk on its way back from a checkpoint. Its id stays with it for life, whichever shard holds it."""

    id: int
    chunk: Chunk
    masses: np.ndarray


class ShardStats(NamedTuple):
    size: int  # in steps
    received: int  # evicted steps too
    bytes: int
    sampled: int
    priority_updates: int
    stale_priorities: int
    busy_seconds: float
    short_of_memory: bool = False  # so that it holds fewer steps than its capacity


class ShardRole(Protocol):
    """What other processes may ask of a shard."""

    def insert(self, chunk: Chunk, priorities: np.ndarray | None) -> None: ...
    def sample(self, count: int, feedback: Feedback | None) -> Draw: ...
    def stats(self) -> ShardStats: ...
    def snapshot(self) -> Snapshot: ...
    def export(self, ids: list[int]) -> dict[int, Chunk]: ...
    def restore(self, values: dict[str, Any]) -> None: ...
    def load(self, chunks: list[StoredChunk]) -> None: ...

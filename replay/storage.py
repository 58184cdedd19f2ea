"""Chunks in two rings of `Table` rows: one of frames, and one of the items that point at them."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.items import Chunk
from raybow.common.messages import Arrays
from raybow.common.tensorflow.calls import Traced
from raybow.replay.frames import FrameRing
from raybow.replay.layout import Layout
from raybow.replay.table import Table


class Extent(NamedTuple):
    """Where a chunk lies. Positions count up for ever; a row is a position modulo its ring's length."""

    id: int
    start: int
    size: int
    frame_start: int
    frame_count: int


class Storage:
    """First in, first out, a whole chunk at a time. The positions from `start` up to `end` are live."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.extents: deque[Extent] = deque()
        self.start = self.end = self._frame_end = 0
        # An item is one row of 32-bit words, since a `Table` costs by the slot and by the cache line.
        # The fields that point at frames come first.
        self._fields = dict(sorted(layout.item.fields.items(), key=lambda pair: not pair[1].frames))
        ends = np.cumsum([0, *(math.prod(field.shape) for field in self._fields.values())]).tolist()
        self._columns = {name: slice(*ends[i : i + 2]) for i, name in enumerate(self._fields)}
        self._words, pointers = layout.words, ends[sum(field.frames for field in self._fields.values())]
        self._pointers = slice(pointers)
        # Finding the repeats among an item's frames pays only if it can have any.
        repeats = layout.item.most_frames < pointers

        def write(frame_rows: tf.Tensor, new_frames: Any, rows: tf.Tensor, new_items: tf.Tensor) -> None:
            self._frames.write(frame_rows, new_frames)
            self._items.write(rows, new_items)

        def gather(rows: tf.Tensor) -> tuple[Any, ...]:
            items = self._items.read(rows)
            frame_rows = tf.reshape(items[:, :pointers], [-1])
            if not repeats:
                return items, self._frames.read(frame_rows)
            frame_rows, places = tf.unique(frame_rows)
            return items, self._frames.read(frame_rows), places

        def write_and_gather(chunk: tuple[Any, ...], rows: tf.Tensor) -> tuple[Any, ...]:
            write(*chunk)
            return gather(rows)

        def read(frame_rows: tf.Tensor, rows: tf.Tensor) -> tuple[Any, Any]:
            return self._items.read(rows), self._frames.read(frame_rows)

        self._frames = FrameRing(layout)
        self._items = Table(tf.TensorSpec([self._words], tf.int32), layout.items, scope="Items")
        rows = tf.TensorSpec([None], tf.int64)
        chunk = rows, self._frames.signature, rows, tf.TensorSpec([None, self._words], tf.int32)
        self._write = Traced(write, *chunk, small=True)
        # A call costs more than a small chunk's write, so the newest chunk waits for the next gather.
        self._unwritten: tuple[Any, ...] | None = None
        self._write_and_gather = Traced(write_and_gather, chunk, rows, small=True)
        self._gather = Traced(gather, rows, small=True)
        self._read = Traced(read, rows, rows)

    @property
    def bytes(self) -> int:
        return self._layout.fixed_bytes + self.compressed_bytes

    @property
    def compressed_bytes(self) -> int:
        return self._frames.compressed_bytes

    def rows(self, start: int, end: int) -> np.ndarray:
        return _span(start, end - start, self._layout.items)

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """The rows of live positions. A modulo for each would take several times as long."""
        rows = positions - (self.start - self.start % self._layout.items)
        return rows - self._layout.items * (rows >= self._layout.items)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        first = self.start % self._layout.items
        return rows + (self.start - first) + self._layout.items * (rows < first)

    def fits(self, chunk: Chunk) -> bool:
        return chunk.size <= self._layout.items and chunk.frame_count <= self._layout.frames

    def append(self, chunk_id: int, chunk: Chunk) -> None:
        """Evicts the oldest chunks, which moves `start`, until this one has room."""
        layout = self._layout
        extent = Extent(chunk_id, self.end, chunk.size, self._frame_end, chunk.frame_count)
        self.end += extent.size
        self._frame_end += extent.frame_count
        self.extents.append(extent)
        self._flush()
        while (
            self.end - self.extents[0].start > layout.items
            or self._frame_end - self.extents[0].frame_start > layout.frames
        ):
            self.evict()
        frame_rows, items = self._frame_rows(extent), np.empty((extent.size, self._words), np.int32)
        for name, columns in self._columns.items():
            items[:, columns] = chunk.items[name].view(np.int32).reshape(extent.size, -1)
        items[:, self._pointers] = frame_rows[items[:, self._pointers]]
        frames = chunk.compressed(layout.entries, layout.compressed).frames
        self._unwritten = (
            frame_rows,
            self._frames.given(frame_rows, frames),
            self.rows(extent.start, self.end),
            items,
        )

    def evict(self) -> None:
        """Drops the oldest chunk, which must not be the only one."""
        oldest, self.start = self.extents.popleft(), self.extents[0].start
        if self._layout.compressed:
            self._frames.release(self._frame_rows(oldest))

    def gather(self, rows: np.ndarray) -> Chunk:
        chunk, self._unwritten = self._unwritten, None
        tensors = iter(self._write_and_gather(chunk, rows) if chunk else self._gather(rows))
        items, frames, places = next(tensors).numpy(), self._frames.taken(tensors), next(tensors, None)
        pointers = items[:, self._pointers]
        pointers[:] = np.reshape(np.arange(pointers.size) if places is None else places, pointers.shape)
        return Chunk(frames, self._as_fields(items))

    def chunk(self, extent: Extent) -> Chunk:
        """The chunk as it was appended, apart from its compression."""
        self._flush()
        tensors = iter(
            self._read(self._frame_rows(extent), self.rows(extent.start, extent.start + extent.size))
        )
        items, ring = next(tensors).numpy(), self._layout.frames
        items[:, self._pointers] = (items[:, self._pointers] - extent.frame_start % ring) % ring
        return Chunk(self._frames.taken(tensors), self._as_fields(items))

    def _flush(self) -> None:
        chunk, self._unwritten = self._unwritten, None
        if chunk:
            self._write(*chunk)

    def _as_fields(self, items: np.ndarray) -> Arrays:
        return {
            name: items[:, self._columns[name]].copy().view(field.dtype).reshape(-1, *field.shape)
            for name, field in self._fields.items()
        }

    def _frame_rows(self, extent: Extent) -> np.ndarray:
        return _span(extent.frame_start, extent.frame_count, self._layout.frames)


def _span(start: int, count: int, ring: int) -> np.ndarray:
    rows = np.arange(start % ring, start % ring + count)
    return rows if start % ring + count <= ring else rows % ring

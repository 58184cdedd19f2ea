"""Chunks in two rings of `Table` rows: one of frames, and one of the transitions that point at them."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.calls import Traced
from raybow.common.messages import Chunk, Transitions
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
        frames = {e.name: tf.TensorSpec(e.shape, e.dtype) for e in layout.spec.entries}
        self._names, stack = sorted(frames), layout.frame_stack
        # A transition is one row of 32-bit words, since a `Table` costs by the slot and by the cache line.
        self._s_tm1, self._s_t = slice(0, stack), slice(stack + 3, None)
        words = 2 * stack + 3
        with tf.device("CPU"):
            self._frames = Table(frames, layout.frames, scope="Frames")
            self._steps = Table(tf.TensorSpec([words], tf.int32), layout.transitions, scope="Steps")

        def write(frame_rows: tf.Tensor, new_frames: Any, rows: tf.Tensor, new_steps: tf.Tensor) -> None:
            self._frames.write(frame_rows, new_frames)
            self._steps.write(rows, new_steps)

        def gather(rows: tf.Tensor) -> tuple[Any, ...]:
            steps = self._steps.read(rows)
            return steps, *(self._frames.read(steps[:, columns]) for columns in (self._s_tm1, self._s_t))

        def write_and_gather(chunk: tuple[Any, ...], rows: tf.Tensor) -> tuple[Any, ...]:
            write(*chunk)
            return gather(rows)

        def read(frame_rows: tf.Tensor, rows: tf.Tensor) -> tuple[Any, Any]:
            return self._steps.read(rows), self._frames.read(frame_rows)

        rows = tf.TensorSpec([None], tf.int64)
        many_frames = {name: tf.TensorSpec([None, *spec.shape], spec.dtype) for name, spec in frames.items()}
        chunk = rows, many_frames, rows, tf.TensorSpec([None, words], tf.int32)
        self._write = Traced(write, *chunk)
        # A call costs more than a small chunk's write, so the newest chunk waits for the next gather.
        self._unwritten: tuple[Any, ...] | None = None
        self._write_and_gather = Traced(write_and_gather, chunk, rows)
        self._gather = Traced(gather, rows)
        self._read = Traced(read, rows, rows)

    def rows(self, start: int, end: int) -> np.ndarray:
        return np.arange(start, end) % self._layout.transitions

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return self.start + (rows - self.start) % self._layout.transitions

    def fits(self, chunk: Chunk) -> bool:
        return chunk.size <= self._layout.transitions and chunk.frame_count <= self._layout.frames

    def append(self, chunk_id: int, chunk: Chunk) -> None:
        """Evicts the oldest chunks, which moves `start`, until this one has room."""
        layout = self._layout
        extent = Extent(chunk_id, self.end, chunk.size, self._frame_end, chunk.frame_count)
        self.end += extent.size
        self._frame_end += extent.frame_count
        self.extents.append(extent)
        while (
            self.end - self.extents[0].start > layout.transitions
            or self._frame_end - self.extents[0].frame_start > layout.frames
        ):
            self.extents.popleft()
        self.start = self.extents[0].start
        frame_rows = self._frame_rows(extent)
        numbers = (x.view(np.int32)[:, None] for x in (chunk.a_tm1, chunk.r_t, chunk.discount_t))
        steps = np.concatenate([frame_rows[chunk.s_tm1], *numbers, frame_rows[chunk.s_t]], 1, dtype=np.int32)
        self._flush()
        self._unwritten = frame_rows, chunk.frames, self.rows(extent.start, self.end), steps

    def gather(self, rows: np.ndarray) -> Transitions:
        chunk, self._unwritten = self._unwritten, None
        gathered = self._write_and_gather(chunk, rows) if chunk else self._gather(rows)
        steps, *frames = map(np.asarray, gathered)
        count = len(self._names)
        s_tm1, s_t = (dict(zip(self._names, part, strict=True)) for part in (frames[:count], frames[count:]))
        return Transitions(s_tm1, *self._numbers(steps), s_t)

    def chunk(self, extent: Extent) -> Chunk:
        """The chunk as it was appended."""
        self._flush()
        rows = self.rows(extent.start, extent.start + extent.size)
        steps, *frames = map(np.asarray, self._read(self._frame_rows(extent), rows))
        first, ring = extent.frame_start % self._layout.frames, self._layout.frames
        s_tm1, s_t = ((steps[:, columns] - first) % ring for columns in (self._s_tm1, self._s_t))
        return Chunk(dict(zip(self._names, frames, strict=True)), s_tm1, *self._numbers(steps), s_t)

    def _flush(self) -> None:
        chunk, self._unwritten = self._unwritten, None
        if chunk:
            self._write(*chunk)

    def _numbers(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        a_tm1, r_t, discount_t = steps[:, self._s_tm1.stop : self._s_t.start].T.copy()
        return a_tm1, r_t.view(np.float32), discount_t.view(np.float32)

    def _frame_rows(self, extent: Extent) -> np.ndarray:
        return np.arange(extent.frame_start, extent.frame_start + extent.frame_count) % self._layout.frames

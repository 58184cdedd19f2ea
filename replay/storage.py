"""Chunks in two rings of `Table` rows: one of frames, and one of the transitions that point at them."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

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
        stack = tf.TensorSpec([layout.frame_stack], tf.int32)
        number = tf.TensorSpec([], tf.float32)
        steps = {
            "s_tm1": stack,
            "a_tm1": tf.TensorSpec([], tf.int32),
            "r_t": number,
            "discount_t": number,
            "s_t": stack,
        }
        with tf.device("CPU"):
            self._frames = Table(frames, layout.frames, scope="Frames")
            self._steps = Table(steps, layout.transitions, scope="Steps")

        def write(frame_rows: tf.Tensor, new_frames: Any, rows: tf.Tensor, new_steps: Any) -> None:
            self._frames.write(frame_rows, new_frames)
            self._steps.write(rows, new_steps)

        def gather(rows: tf.Tensor) -> Transitions:
            found = self._steps.read(rows)
            return Transitions(**found | {name: self._frames.read(found[name]) for name in ("s_tm1", "s_t")})

        def read(frame_rows: tf.Tensor, rows: tf.Tensor) -> tuple[Any, Any]:
            return self._frames.read(frame_rows), self._steps.read(rows)

        def many(specs: dict[str, tf.TensorSpec]) -> dict[str, tf.TensorSpec]:
            return {name: tf.TensorSpec([None, *spec.shape], spec.dtype) for name, spec in specs.items()}

        rows = tf.TensorSpec([None], tf.int64)
        self._write = tf.function(write, autograph=False).get_concrete_function(
            rows, many(frames), rows, many(steps)
        )
        self._gather = tf.function(gather, autograph=False).get_concrete_function(rows)
        self._read = tf.function(read, autograph=False).get_concrete_function(rows, rows)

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
        steps = chunk._asdict() | {
            "s_tm1": frame_rows[chunk.s_tm1].astype(np.int32),
            "s_t": frame_rows[chunk.s_t].astype(np.int32),
        }
        frames = steps.pop("frames")
        self._write(frame_rows, frames, self.rows(extent.start, self.end), steps)

    def gather(self, rows: np.ndarray) -> Transitions:
        return self._gather(rows).map(np.asarray)

    def chunk(self, extent: Extent) -> Chunk:
        """The chunk as it was appended."""
        frames, found = self._read(
            self._frame_rows(extent), self.rows(extent.start, extent.start + extent.size)
        )
        steps = {name: np.asarray(values) for name, values in found.items()}
        first = extent.frame_start % self._layout.frames
        steps |= {name: (steps[name] - first) % self._layout.frames for name in ("s_tm1", "s_t")}
        return Chunk({name: np.asarray(values) for name, values in frames.items()}, **steps)

    def _frame_rows(self, extent: Extent) -> np.ndarray:
        return np.arange(extent.frame_start, extent.frame_start + extent.frame_count) % self._layout.frames

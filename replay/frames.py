"""The ring of frames: a `Table` with a slot for each entry. A compressed frame is a string."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.compression import Compressed
from raybow.common.items import Frames
from raybow.replay.layout import Layout
from raybow.replay.table import Table


class FrameRing:
    """`write` and `read` are for tracing. `given` and `taken` translate for them."""

    def __init__(self, layout: Layout) -> None:
        slots = {
            e.name: tf.TensorSpec([], tf.string)
            if e.name in layout.compressed
            else tf.TensorSpec(e.shape, e.dtype)
            for e in layout.entries
        }
        self._table, self._names = Table(slots, layout.frames, scope="Frames", zeroed=False), sorted(slots)
        self._compressed = layout.compressed.keys()
        self.signature = [
            (slots[name], tf.TensorSpec([None], tf.int32))
            if name in self._compressed
            else tf.TensorSpec([None, *slots[name].shape], slots[name].dtype)
            for name in self._names
        ]
        self._sizes = np.zeros(layout.frames if layout.compressed else 0, np.int32)
        self.compressed_bytes = 0

    def given(self, rows: np.ndarray, frames: Frames) -> list[Any]:
        """The argument of `write`. From here on, the frames count as held."""
        parts = [frames[name] for name in self._names]
        if self._compressed:
            self._resize(rows, sum(part.sizes for part in parts if isinstance(part, Compressed)))
        return [(x.data.tobytes(), x.sizes) if isinstance(x, Compressed) else x for x in parts]

    def write(self, rows: tf.Tensor, given: list[Any]) -> None:
        def split(data: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
            lengths = tf.cast(sizes, tf.int64)
            return tf.strings.substr(data, tf.cumsum(lengths, exclusive=True), lengths)

        pairs = zip(self._names, given, strict=True)
        self._table.write(rows, {name: split(*x) if name in self._compressed else x for name, x in pairs})

    def read(self, rows: tf.Tensor) -> list[Any]:
        def join(strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.strings.reduce_join(strings), tf.strings.length(strings)

        slots = self._table.read(rows)
        return [join(slots[name]) if name in self._compressed else slots[name] for name in self._names]

    def taken(self, tensors: Iterator[tf.Tensor]) -> Frames:
        """From the flattened result of `read`."""
        return {
            name: Compressed(np.frombuffer(next(tensors).numpy(), np.uint8), np.asarray(next(tensors)))
            if name in self._compressed
            else np.asarray(next(tensors))
            for name in self._names
        }

    def release(self, rows: np.ndarray) -> None:
        """Gives back the memory of the compressed frames in these rows."""
        if self._compressed:
            self._resize(rows, 0)
            slots = [self._table.slots[name] for name in self._compressed]
            self._table.write(rows, [tf.fill([len(rows)], b"")] * len(slots), slots)

    def _resize(self, rows: np.ndarray, sizes: Any) -> None:
        self.compressed_bytes += int(np.sum(sizes) - self._sizes[rows].sum())
        self._sizes[rows] = sizes

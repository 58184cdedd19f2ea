"""Lossless compression of frames, each by itself, so that any of them can be sampled without the others.

A frame is a run of independent LZ4 blocks, with no header. Any frames in a row are then the body of one LZ4
frame, which one call expands without the GIL. A block that does not shrink is kept as it is, for 4 bytes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import lz4.frame
import numpy as np

_HEADER_BYTES, _END_MARK = 7, bytes(4)
# What is expanded at once stays in the cache. From twice this size, malloc maps fresh pages for each piece.
_PIECE_BYTES = 2**18


@dataclass(frozen=True)
class Compressed:
    """The frames of one observation entry."""

    data: np.ndarray  # uint8, one frame after the other
    sizes: np.ndarray  # int32 [frames], in bytes

    @classmethod
    def of(cls, frames: np.ndarray) -> Self:
        bodies = [
            lz4.frame.compress(row, block_linked=False, store_size=False)[_HEADER_BYTES : -len(_END_MARK)]
            for row in _as_bytes(np.ascontiguousarray(frames))
        ]
        return cls(np.frombuffer(b"".join(bodies), np.uint8), np.array(list(map(len, bodies)), np.int32))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.data for part in parts]), np.concatenate([p.sizes for p in parts]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, span: slice) -> Self:
        sizes, start = self.sizes[span], int(self.sizes[: span.start or 0].sum())
        return type(self)(self.data[start : start + sizes.sum()], sizes)

    def expand_into(self, frames: np.ndarray) -> None:
        """`frames` is contiguous, and has the entry's shape and dtype."""
        rows, starts = _as_bytes(frames), [0, *np.cumsum(self.sizes).tolist()]
        context, step = lz4.frame.create_compression_context(), max(1, _PIECE_BYTES // rows.shape[1])
        for first, last in itertools.pairwise([*range(0, len(self), step), len(self)]):
            piece = rows[first:last].reshape(-1)
            header = lz4.frame.compress_begin(context, source_size=piece.size, block_linked=False)
            body = self.data[starts[first] : starts[last]].data
            piece[:] = np.frombuffer(lz4.frame.decompress(b"".join([header, body, _END_MARK])), np.uint8)


def _as_bytes(frames: np.ndarray) -> np.ndarray:
    return frames.reshape(len(frames), -1).view(np.uint8)

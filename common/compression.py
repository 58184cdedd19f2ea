"""Lossless compression of frames, each by itself, so that any of them can be sampled without the others.

A frame is a run of independent LZ4 blocks, with no header. Any frames in a row are then the body of one LZ4
frame, which one call expands without the GIL. A block that does not shrink is kept as it is, for 4 bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cramjam
import numpy as np

# By the LZ4 frame format: its magic number, independent blocks of up to 64 KiB, and the checksum of that.
_HEADER, _END_MARK, _BLOCK_BYTES = bytes.fromhex("04224d18 60 40 82"), bytes(4), 2**16
_KEPT_AS_IT_IS = 1 << 31


@dataclass(frozen=True)
class Compressed:
    """The frames of one observation entry."""

    data: np.ndarray  # uint8, one frame after the other
    sizes: np.ndarray  # int32 [frames], in bytes

    @classmethod
    def of(cls, frames: np.ndarray) -> Self:
        rows = np.ascontiguousarray(frames).reshape(len(frames), -1).view(np.uint8)
        starts = range(0, rows.shape[1], _BLOCK_BYTES)
        bodies = [b"".join(_block(row[start : start + _BLOCK_BYTES]) for start in starts) for row in rows]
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
        whole = b"".join([_HEADER, self.data.data, _END_MARK])
        if cramjam.lz4.decompress_into(whole, frames.reshape(-1).view(np.uint8).data) != frames.nbytes:
            raise ValueError("Compressed frames do not have the size of their entry.")


def _block(plain: np.ndarray) -> bytes:
    packed = cramjam.lz4.compress_block(plain.data, store_size=False)
    if len(packed) < len(plain):
        return len(packed).to_bytes(4, "little") + bytes(packed)
    return (len(plain) | _KEPT_AS_IT_IS).to_bytes(4, "little") + plain.tobytes()

"""Packs several chunks into one set of arrays, and takes them out again."""

from typing import Any

import numpy as np

from raybow.common.compression import Compressed
from raybow.common.items import Chunk
from raybow.common.messages import Snapshot, under

_FRAMES, _DATA, _SIZES = "frames/", "compressed/", "compressed_sizes/"


def to_segment(chunks: dict[int, Chunk]) -> Snapshot:
    first = next(iter(chunks.values()))
    arrays = {name: np.concatenate([chunk.items[name] for chunk in chunks.values()]) for name in first.items}
    for name, example in first.frames.items():
        parts: list[Any] = [chunk.frames[name] for chunk in chunks.values()]
        if isinstance(example, Compressed):
            frames = Compressed.joined(parts)
            arrays |= {_DATA + name: frames.data, _SIZES + name: frames.sizes}
        else:
            arrays[_FRAMES + name] = np.concatenate(parts)
    extents = [(chunk_id, chunk.size, chunk.frame_count) for chunk_id, chunk in chunks.items()]
    return Snapshot({"chunks": extents}, arrays)


def from_segment(segment: Snapshot) -> dict[int, Chunk]:
    arrays = segment.arrays
    frames: dict[str, Any] = {
        name: Compressed(x, arrays[_SIZES + name]) for name, x in under(_DATA, arrays).items()
    }
    frames |= under(_FRAMES, arrays)
    items = {name: array for name, array in arrays.items() if not name.startswith((_FRAMES, _DATA, _SIZES))}
    chunks, start, frame_start = {}, 0, 0
    for chunk_id, size, frame_count in segment.values["chunks"]:
        chunks[chunk_id] = Chunk(
            {name: array[frame_start : frame_start + frame_count] for name, array in frames.items()},
            {name: array[start : start + size] for name, array in items.items()},
        )
        start, frame_start = start + size, frame_start + frame_count
    return chunks

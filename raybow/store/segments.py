"""Packs several chunks into one set of arrays, and takes them out again."""

import numpy as np

from raybow.common.messages import Chunk, Snapshot, prefixed, under

_FRAMES = "frames/"


def to_segment(chunks: dict[int, Chunk]) -> Snapshot:
    all_frames, *columns = zip(*chunks.values(), strict=True)
    frames = {name: np.concatenate([each[name] for each in all_frames]) for name in all_frames[0]}
    steps = {name: np.concatenate(column) for name, column in zip(Chunk._fields[1:], columns, strict=True)}
    extents = [(chunk_id, chunk.size, chunk.frame_count) for chunk_id, chunk in chunks.items()]
    return Snapshot({"chunks": extents}, steps | prefixed(_FRAMES, frames))


def from_segment(segment: Snapshot) -> dict[int, Chunk]:
    frames = under(_FRAMES, segment.arrays)
    chunks, start, frame_start = {}, 0, 0
    for chunk_id, size, frame_count in segment.values["chunks"]:
        chunks[chunk_id] = Chunk(
            {name: array[frame_start : frame_start + frame_count] for name, array in frames.items()},
            *(segment.arrays[name][start : start + size] for name in Chunk._fields[1:]),
        )
        start, frame_start = start + size, frame_start + frame_count
    return chunks

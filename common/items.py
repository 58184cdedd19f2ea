"""What the replay stores, without what it means: items of fixed fields, some of which point at frames."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from raybow.common.compression import Compressed
from raybow.common.messages import Arrays
from raybow.common.networks.row_tables import padded
from raybow.common.specs.env_spec import Entry

Frames = Mapping[str, np.ndarray | Compressed]
"""`[F, *entry.shape]` for each observation entry, or the same compressed. A set just lacks its padding."""

_ROW_SIZES = 2  # for each doubling: padding costs in each update, and each size takes seconds to compile
_TENSOR_ALIGNMENT = 64  # TensorFlow copies an array that starts anywhere else.


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # int32 or float32
    frames: bool = False
    """Its values are indices into the frames. Spelt out, an item has those frames under `field/entry`."""


class ItemSpec(NamedTuple):
    fields: dict[str, Field]
    frames_per_item: float
    """How many frames a chunk needs for each item, apart from the final observations of episodes."""
    most_frames: int
    """How many distinct frames one item can point at."""
    steps: int = 1
    """How many of a stream's steps an item stands for. The replay's sizes and its ratio count steps."""

    def spelt_out(self, items: dict[str, Any], frames: Mapping[str, Any], gather: Any) -> dict[str, Any]:
        """For arrays or tensors. `gather(frames, indices)` picks rows."""
        spelt = {name: x for name, x in items.items() if not self.fields[name].frames}
        for name in [name for name in items if name not in spelt]:
            spelt |= {f"{name}/{entry}": gather(rows, items[name]) for entry, rows in frames.items()}
        return spelt


class Chunk(NamedTuple):
    """T items, and once each the F frames that they point at: a run of an actor's, or a draw of a shard's."""

    frames: Frames
    items: Arrays  # [T, *field.shape]

    @property
    def size(self) -> int:
        return len(next(iter(self.items.values())))

    @property
    def frame_count(self) -> int:
        return len(next(iter(self.frames.values())))

    def spelt_out(self, spec: ItemSpec) -> Arrays:
        """The items with their frames in place of indices. The chunk must not be compressed."""
        return spec.spelt_out(self.items, self.frames, lambda frames, indices: frames[indices])

    def compressed(self, entries: Sequence[Entry], names: Collection[str]) -> Self:
        """This chunk with the entries in `names` compressed, and all others expanded."""
        frames = dict(self.frames)
        for entry in entries:
            if isinstance(given := frames[entry.name], Compressed):
                frames[entry.name] = given if entry.name in names else side_by_side([self], entry)
            elif entry.name in names:
                frames[entry.name] = Compressed.of(given)
        return self._replace(frames=frames)


def joined(chunks: Sequence[Chunk], spec: ItemSpec, entries: Sequence[Entry], room: int = 0) -> Chunk:
    """One chunk that is not compressed. Its frames have at least `room` rows, the spare ones unwritten."""
    starts = np.cumsum([0, *(chunk.frame_count for chunk in chunks)]).tolist()
    items = {
        name: np.concatenate(
            [c.items[name] + start * field.frames for c, start in zip(chunks, starts, strict=False)]
        )
        for name, field in spec.fields.items()
    }
    return Chunk({entry.name: side_by_side(chunks, entry, room) for entry in entries}, items)


def side_by_side(chunks: Sequence[Chunk], entry: Entry, room: int = 0) -> np.ndarray:
    """Each frame is written once, into memory that a tensor can adopt."""
    if entry.ragged:
        parts: list[Any] = [chunk.frames[entry.name] for chunk in chunks]
        stored = isinstance(parts[0], Compressed)
        return padded(Compressed.joined(parts), entry, room, _ROW_SIZES) if stored else np.concatenate(parts)
    shape = max(room, sum(chunk.frame_count for chunk in chunks)), *entry.shape
    size = shape[0] * entry.nbytes
    memory = np.empty(size + _TENSOR_ALIGNMENT, np.uint8)
    frames, start = (
        memory[-memory.ctypes.data % _TENSOR_ALIGNMENT :][:size].view(entry.dtype).reshape(shape),
        0,
    )
    for part in (chunk.frames[entry.name] for chunk in chunks):
        if isinstance(part, Compressed):
            part.expand_into(frames[start : start + len(part)])
        else:
            frames[start : start + len(part)] = part
        start += len(part)
    return frames

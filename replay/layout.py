"""How many rows a shard needs, which entries it compresses, and what that costs in memory."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from raybow.common.config import Config
from raybow.common.item_kinds import item_kind
from raybow.common.items import Chunk, ItemSpec
from raybow.common.networks.architecture import Architecture, as_image
from raybow.common.networks.packing import Packing
from raybow.common.specs.env_spec import Entry, EnvSpec

_SMALL_FRAME_BYTES = 1024
_LEAST_BYTES_TO_COMPRESS = 64
_TREE_BYTES = 9
# Of a compressed frame: TensorFlow's string, the allocator's rounding, and our note of its size.
STRING_BYTES = 24 + 24 + 4
# A game's later screens are busier than those that random play reaches.
_MARGIN = 2
_USUAL_ROWS = 16


class Layout(NamedTuple):
    spec: EnvSpec
    item: ItemSpec
    items: int
    frames: int
    compressed: Mapping[str, int] = {}
    """The compressed entries, each with the most bytes that one of its frames is expected to take."""
    least_items: int = 0
    """Where memory runs short, a shard that cannot hold so many is of no use."""
    packing: Packing | None = None

    @classmethod
    def of_shard(cls, config: Config, spec: EnvSpec, shrinkage: Mapping[str, float] = {}) -> Self:
        """`shrinkage` gives the share of its size that an entry was seen to keep. By default it keeps all.

        For a set's table it gives the mean number of rows.
        """
        packing, item = Packing(Architecture.of(config, spec)), item_kind(config, spec).spec
        items = config.replay.shard_capacity // item.steps
        # An episode's last observation starts no item. Small frames get room for one per step. Large ones
        # get room for episodes of 50 steps; with shorter ones the shard holds fewer items.
        ends = 2 if spec.frame_bytes <= _SMALL_FRAME_BYTES else 1.02
        compressed = {
            entry.name: math.ceil(entry.nbytes * min(1, _MARGIN * shrinkage.get(entry.name, 1)))
            for entry in compressed_entries(config, packing.spec)
        }
        for table in packing.tables:
            compressed[table.name] = math.ceil(
                table.entry.nbytes * _MARGIN * shrinkage.get(table.name, _USUAL_ROWS)
            )
        least = config.replay.min_size // config.replay.shards // item.steps
        return cls(
            spec, item, items, math.ceil(items * item.frames_per_item * ends), compressed, least, packing
        )

    @property
    def entries(self) -> tuple[Entry, ...]:
        """The entries of a stored frame."""
        return (self.packing.spec if self.packing else self.spec).entries

    def as_stored(self, chunk: Chunk) -> Chunk:
        """An adder's chunk, with its frames packed and compressed."""
        frames: Any = chunk.frames
        if self.packing:
            tables = {table.name: table.rows(frames) for table in self.packing.tables}
            frames = self.packing.pack(frames, chunk.frame_count) | tables
        return Chunk(frames, chunk.items).compressed(self.entries, self.compressed)

    @property
    def words(self) -> int:
        """An item's size in 32-bit words."""
        return sum(math.prod(field.shape) for field in self.item.fields.values())

    @property
    def fixed_bytes(self) -> int:
        """What a full shard takes without its compressed frames."""
        frame = sum(STRING_BYTES if e.name in self.compressed else e.nbytes for e in self.entries)
        return self.frames * frame + self.items * (4 * self.words + _TREE_BYTES)

    @property
    def bytes(self) -> int:
        """What a full shard is expected to take."""
        return self.fixed_bytes + self.frames * sum(self.compressed.values())


def compressed_entries(config: Config, spec: EnvSpec) -> list[Entry]:
    if config.replay.compress == "auto":
        return [entry for entry in spec.inputs if as_image(entry) and entry.nbytes >= _SMALL_FRAME_BYTES]
    return [e for e in spec.entries if config.replay.compress and e.nbytes >= _LEAST_BYTES_TO_COMPRESS]

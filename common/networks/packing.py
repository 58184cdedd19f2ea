"""Joins an observation's many small entries into a few arrays, for the replay and the network.

Each array has variables and operations of its own, and hundreds of them would take minutes to compile.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.networks.architecture import Architecture, as_image, categories_of
from raybow.common.networks.row_tables import RowTable, Table, padded
from raybow.common.specs.env_spec import MASK, Entry

MOST_ARRAYS, MOST_NUMBERS = 64, 500_000
_MOST_ENTRIES_LEFT_APART = 8  # This shapes stored networks.


class Packing:
    """Entries that are no images share an array if they have the same dtype and are encoded alike."""

    def __init__(self, architecture: Architecture) -> None:
        spec, alike = architecture.spec, defaultdict(list)
        flat = [entry for entry in spec.inputs if not as_image(entry) and not entry.in_set]
        if (
            len(flat) > _MOST_ENTRIES_LEFT_APART
            and architecture.revision > 2
            and not architecture.custom_torso
        ):
            for entry in flat:
                count = categories_of(entry)
                alike[entry.dtype, count and (entry.bounds[0], (count - 1).bit_length())].append(entry)  # type: ignore[index]
        self.members: dict[str, list[Entry]] = {group[0].name: group for group in alike.values()}
        """The entries of each joined array, which takes the name of its first."""
        joined = {entry.name for group in alike.values() for entry in group}
        joined |= {entry.name for entry in spec.inputs if entry.in_set} | ({MASK} if spec.pointer else set())
        self._apart = [entry.name for entry in spec.entries if entry.name not in joined]
        self.sets = [RowTable(spec, each) for each in spec.sets]
        self.tables: list[Table] = [*self.sets, *(table.edges for table in self.sets if table.edges)]
        entries = (*map(_joined, alike.values()), *(e for e in spec.entries if e.name not in joined))
        entries += tuple(table.entry for table in self.tables)
        self.spec = spec.model_copy(update={"entries": entries})
        """The observation as the replay and the network get it."""
        self.categories = {
            entry.name: categories_of(entry)
            * (architecture.torso_of(entry) == "mlp" or architecture.has_shortcut(entry))
            for entry in self.spec.inputs
        }
        """By array, the length of each element's one-hot code."""
        self.categories |= {name: max(map(categories_of, group)) for name, group in self.members.items()}

    def pack(self, arrays: Mapping[str, Any], *batch: int, library: Any = np) -> dict[str, Any]:
        """All but the sets. `batch` precedes each entry's shape, and `library` is NumPy or TensorFlow."""
        return {name: arrays[name] for name in self._apart if name in arrays} | {
            name: library.concat([library.reshape(arrays[e.name], (*batch, e.size)) for e in group], axis=-1)
            for name, group in self.members.items()
        }

    def pack_padded(self, arrays: Mapping[str, Any], *batch: int) -> dict[str, Any]:
        """With the sets, as the network takes them. A mask has one row for each frame."""
        packed = self.pack(arrays, *batch)
        frames = {
            name: x if name == MASK else x.reshape(-1, *x.shape[len(batch) :])
            for name, x in arrays.items()
            if self.tables
        }
        for table in self.tables:
            rows = padded(table.rows(frames), table.entry)
            packed[table.name] = rows.reshape(*batch, *rows.shape[1:])
        return packed


def _joined(group: list[Entry]) -> Entry:
    bounds = [entry.bounds for entry in group if entry.bounds and categories_of(entry)]
    size = sum(entry.size for entry in group)
    return group[0].model_copy(update={"shape": (size,), "bounds": max(bounds, default=None)})


def mean_rows(architecture: Architecture, seen: Mapping[str, float]) -> dict[str, float]:
    """Of each set's table, from those `seen` of the ragged entries. A padded table counts as half full."""
    spec, found = architecture.spec, {}
    for table in Packing(architecture).sets:
        first = spec.entry(table.set.entries[0])
        found[table.name] = 1 + seen.get(first.name, abs(first.shape[0]) / 2)
        if table.edges:
            found[table.edges.name] = 1 + seen.get(table.set.edges[0], 0)
    return found


def require_trainable_size(architecture: Architecture) -> None:
    """For new runs. Beyond these limits, a start would take minutes or all of the memory."""
    packing = Packing(architecture)
    inputs, custom = packing.spec.inputs, architecture.custom_torso
    if len(inputs) > MOST_ARRAYS:
        kinds = "entries for a torso of your own" if custom else "images or entries of different kinds"
        raise UsageError(
            f"The observation has {len(inputs):,} {kinds}, and raybow takes {MOST_ARRAYS}. Stack them into "
            "fewer arrays, or leave some out with env.ignore."
        )
    numbers = sum(e.size * (1 + packing.categories[e.name]) for e in inputs if not as_image(e))
    if (numbers := numbers * architecture.frame_stack) > MOST_NUMBERS and not custom:
        raise UsageError(
            f"The observation makes {numbers:,} inputs of the first dense layer, and raybow takes "
            f"{MOST_NUMBERS:,}. Make it smaller, shape it as an image, or give a network.torso of your own."
        )

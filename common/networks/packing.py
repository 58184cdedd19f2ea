"""Joins an observation's many small entries into a few arrays, for the replay and the network.

Each array has variables and operations of its own, and hundreds of them would take minutes to compile.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.networks.architecture import Architecture, as_image, categories_of
from raybow.common.specs.env_spec import Entry

MOST_ARRAYS, MOST_NUMBERS = 64, 500_000
_MOST_ENTRIES_LEFT_APART = 8  # This shapes stored networks.


class Packing:
    """Entries that are no images share an array if they have the same dtype and are encoded alike."""

    def __init__(self, architecture: Architecture) -> None:
        spec, alike = architecture.spec, defaultdict(list)
        flat = [entry for entry in spec.inputs if not as_image(entry)]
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
        self._apart = [entry.name for entry in spec.entries if entry.name not in joined]
        entries = (*map(_joined, alike.values()), *(e for e in spec.entries if e.name not in joined))
        self.spec = spec.model_copy(update={"entries": entries})
        """The observation as the replay and the network get it."""
        self.categories = {entry.name: categories_of(entry) for entry in spec.inputs}
        """By array, the length of each element's one-hot code."""
        self.categories |= {name: max(map(categories_of, group)) for name, group in self.members.items()}

    def pack(self, arrays: Mapping[str, Any], *batch: int, library: Any = np) -> dict[str, Any]:
        """`batch` is the shape before each entry's own, and `library` is NumPy or TensorFlow."""
        return {name: arrays[name] for name in self._apart if name in arrays} | {
            name: library.concat([library.reshape(arrays[e.name], (*batch, e.size)) for e in group], axis=-1)
            for name, group in self.members.items()
        }


def _joined(group: list[Entry]) -> Entry:
    bounds = [entry.bounds for entry in group if entry.bounds and categories_of(entry)]
    size = sum(entry.size for entry in group)
    return group[0].model_copy(update={"shape": (size,), "bounds": max(bounds, default=None)})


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

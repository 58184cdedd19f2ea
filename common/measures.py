"""The user's own measures: the numbers and truth values in the last `info` of episodes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from raybow.common.specs.action_masks import MASK

MOST_KEYS, MOST_KEY_LENGTH = 32, 100
_DEEPEST, _MOST_ENTRIES_READ = 3, 1_000


class Measures:
    """Sums and counts by key. It keeps the first keys that it meets, and notes whether it left any out."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}
        self.overflowed = False

    def add(self, infos: Iterable[Any]) -> None:
        for info in infos:
            for key, value in _numbers(info, "", _DEEPEST):
                self._count(key, value, 1)

    def merge(self, other: "Measures") -> None:
        self.overflowed |= other.overflowed
        for key, (total, count) in other._totals.items():
            self._count(key, total, count)

    def means(self) -> dict[str, float]:
        """Each over the episodes that had it."""
        means = {key: total / count for key, (total, count) in self._totals.items() if count}
        return {key: mean for key, mean in means.items() if math.isfinite(mean)}

    def clear(self) -> None:
        """The keys keep their places."""
        self._totals = dict.fromkeys(self._totals, (0.0, 0))

    def _count(self, key: str, total: float, count: int) -> None:
        if len(key) > MOST_KEY_LENGTH or (key not in self._totals and len(self._totals) == MOST_KEYS):
            self.overflowed = True
            return
        before, seen = self._totals.get(key, (0.0, 0))
        self._totals[key] = before + total, seen + count


def _numbers(info: Any, prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    if not isinstance(info, Mapping) or not depth:
        return
    for _, (name, value) in zip(range(_MOST_ENTRIES_READ), info.items(), strict=False):
        # A key goes into terminals and files, where a control character or half a surrogate would do harm.
        key = prefix + "".join(
            c if c.isprintable() else ascii(c)[1:-1] for c in str(name)[: MOST_KEY_LENGTH + 1]
        )
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{key}.", depth - 1)
        elif name != MASK and isinstance(value, int | float | np.generic | np.ndarray):
            array = np.asarray(value)
            if array.size == 1 and array.dtype.kind in "biuf" and math.isfinite(array.item()):
                yield key, float(array.item())

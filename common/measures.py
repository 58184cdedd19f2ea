"""The user's own measures: the numbers in `info`, at an episode's last step and summed over its steps."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from raybow.common.specs.action_masks import MASK

MOST_KEYS, MOST_KEY_LENGTH = 32, 100
MAX_DEPTH, MOST_ENTRIES_READ = 3, 1_000
_SCALARS = {int, float, bool, np.float32, np.float64, np.int32, np.int64, np.bool_}


class EpisodeInfo(NamedTuple):
    last: Any = None
    """The `info` of its last step."""
    sums: Mapping[str, float] = {}
    """Each number's sum over its steps, by dotted key."""


def as_number(value: Any) -> float:
    """NaN for anything but one number or truth value."""
    if isinstance(value, np.generic | np.ndarray):
        return float(value.item()) if value.size == 1 and value.dtype.kind in "biuf" else math.nan
    return float(value) if isinstance(value, int | float) else math.nan


def add_numbers(sums: dict[str, float], info: Any, prefix: str = "", depth: int = MAX_DEPTH) -> None:
    """Adds the finite numbers of one `info` to `sums`. It runs at every step, so common types come first."""
    if not depth or not (type(info) is dict or isinstance(info, Mapping)):
        return
    for name, value in islice(info.items(), MOST_ENTRIES_READ):
        if type(value) in _SCALARS:
            number = float(value)
        elif name == MASK:
            continue
        elif isinstance(value, Mapping):
            add_numbers(sums, value, f"{prefix}{name}.", depth - 1)
            continue
        else:
            number = as_number(value)
        if math.isfinite(number) and ((key := f"{prefix}{name}") in sums or len(sums) < MOST_ENTRIES_READ):
            sums[key] = sums.get(key, 0.0) + number


class Measures:
    """Averages over episodes. It keeps the first keys that it meets, and notes whether it left any out."""

    def __init__(self) -> None:
        # By key: the total of the last values, the number of episodes with one, the total of the sums, and
        # the number of episodes with a sum.
        self._totals: dict[str, tuple[float, ...]] = {}
        self._episodes = 0
        self.overflowed = False

    def add(self, episodes: Iterable[EpisodeInfo]) -> None:
        for info, sums in episodes:
            self._episodes += 1
            last: dict[str, float] = {}
            if info is not None:
                add_numbers(last, info)
            for key, value in last.items():
                self._count(_printable(key), value, 1, 0, 0)
            for key, value in sums.items():
                self._count(_printable(key), 0, 0, value, 1)

    def merge(self, other: "Measures") -> None:
        self.overflowed |= other.overflowed
        self._episodes += other._episodes
        for key, totals in other._totals.items():
            self._count(key, *totals)

    def means(self) -> dict[str, float]:
        """The mean of each key's last value, over the episodes that had the key."""
        return _finite({key: total / count for key, (total, count, _, _) in self._totals.items() if count})

    def sums(self) -> dict[str, float]:
        """The mean of each key's sum. An episode that never had the key counts as 0."""
        return _finite({key: total / self._episodes for key, (*_, total, had) in self._totals.items() if had})

    def clear(self) -> None:
        """Resets the totals. Known keys still count toward the limit."""
        self._totals, self._episodes = dict.fromkeys(self._totals, (0, 0, 0, 0)), 0

    def _count(self, key: str, *more: float) -> None:
        if len(key) > MOST_KEY_LENGTH or (key not in self._totals and len(self._totals) == MOST_KEYS):
            self.overflowed = True
        else:
            self._totals[key] = tuple(map(sum, zip(self._totals.get(key, (0, 0, 0, 0)), more, strict=True)))


def _finite(values: dict[str, float]) -> dict[str, float]:
    return {key: value for key, value in values.items() if math.isfinite(value)}


def _printable(key: str) -> str:
    """A key goes into terminals and files, where a control character or half a surrogate would do harm."""
    key = key[: MOST_KEY_LENGTH + 1]
    return key if key.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in key)

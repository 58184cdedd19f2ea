"""Splits the `info` of a vector environment by stream, and sums its numbers over each stream's episode."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from raybow.common.measures import MAX_DEPTH, MOST_ENTRIES_READ, EpisodeInfo, add_numbers, as_number
from raybow.common.specs.action_masks import MASK

FINAL_KEYS = ("final_obs", "final_observation")  # The second is from before Gymnasium 1.0.
_NO_MEASURES = (MASK, "final_info", *FINAL_KEYS)


class VectorInfos:
    """Gymnasium marks the streams that gave a key under that key with an underscore, in nested dicts too."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._sums: dict[str, np.ndarray] = {}
        self._info: Mapping[str, Any] = {}
        self._stepped = self._in_final_info = np.zeros(size, bool)

    def restart(self, rows: np.ndarray) -> None:
        """The episodes of the marked rows have no step yet."""
        self._stepped = self._stepped & ~rows
        for sums in self._sums.values():
            sums[rows] = 0

    def add(self, info: Mapping[str, Any], stepped: np.ndarray, reset: np.ndarray) -> None:
        """`reset` marks the rows that ended and were reset in this step. Their own info is the final one."""
        self._info, self._stepped = info, stepped
        if info:
            self._in_final_info = reset & ("final_info" in info)
            self._add(info, stepped & ~self._in_final_info, "", MAX_DEPTH)

    def of(self, rows: np.ndarray) -> list[EpisodeInfo]:
        if not self._info and not self._sums:
            return [EpisodeInfo()] * int(rows.sum())
        episodes = []
        for row in np.flatnonzero(rows).tolist():
            sums = {key: float(column[row]) for key, column in self._sums.items()}
            if not self._stepped[row]:
                last = None
            elif self._info and self._in_final_info[row]:
                add_numbers(sums, last := of_stream(self._info["final_info"], row, self._size))
            else:
                last = of_stream(self._info, row, self._size)
            episodes.append(EpisodeInfo(last, sums))
        return episodes

    def _add(self, info: Mapping[str, Any], rows: np.ndarray, prefix: str, depth: int) -> None:
        for name, value in islice(info.items(), MOST_ENTRIES_READ * bool(depth)):
            if name in _NO_MEASURES or is_marker(name, info):
                continue
            key, given = f"{prefix}{name}", rows & info[f"_{name}"] if f"_{name}" in info else rows
            if isinstance(value, Mapping):
                self._add(value, given, f"{key}.", depth - 1)
            elif (numbers := self._numbers(value)) is not None:
                counted = given & np.isfinite(numbers)
                if key not in self._sums and len(self._sums) < MOST_ENTRIES_READ and counted.any():
                    self._sums[key] = np.zeros(self._size)
                if key in self._sums:
                    np.add(self._sums[key], numbers, out=self._sums[key], where=counted)

    def _numbers(self, value: Any) -> Any:
        """One for each stream, one for all, or `None`."""
        if not _has_rows(value, self._size):
            return as_number(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.reshape(-1) if value.size == self._size and value.dtype.kind in "biuf" else None
        return np.array([as_number(each) for each in value])


def is_marker(key: Any, info: Mapping[str, Any]) -> bool:
    return str(key)[:1] == "_" and key[1:] in info


def of_stream(info: Any, row: int, size: int) -> Any:
    """One stream's info, as a single environment would give it."""
    if not isinstance(info, Mapping):
        return info[row] if _has_rows(info, size) else info
    return {
        key: of_stream(value, row, size)
        for key, value in info.items()
        if not is_marker(key, info) and of_stream(info.get(f"_{key}", True), row, size)
    }


def _has_rows(value: Any, size: int) -> bool:
    return bool(isinstance(value, list | tuple) or getattr(value, "ndim", 0)) and len(value) == size

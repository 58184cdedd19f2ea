"""Turns each set into one table of numbers, which holds all that the network needs to know of a row.

A table's columns are a row's *kind*, its *number*, which of its combinations are legal if the action points
at it, and then its entries. Plain choices are rows of kinds of their own. A row's number is its value in the
action, or else its place. So the network knows nothing of how many rows an environment allows.

The edges of a graph are a second table: a kind, two nodes, and their entries.
"""

from collections.abc import Mapping

import numpy as np

from raybow.common import ragged
from raybow.common.compression import Compressed
from raybow.common.specs.env_spec import MASK, Entry, EnvSpec
from raybow.common.specs.sets import Choices, RowSet

PADDING, ROW, FIRST_PLAIN_CHOICE = 0, 1, 2
_FEWEST_ROWS, _EXACT_IN_FLOAT32 = 8, 2**24


class Table:
    def __init__(self, name: str, members: list[Entry], leading: int, room: int | None = None) -> None:
        self.members, self.leading = members, leading
        """The entries, and how many columns come before theirs."""
        width = leading + sum(entry.row.size for entry in members)
        dtype = "float64" if any(map(_needs_float64, members)) else "float32"
        self.entry = Entry(path=(name,), shape=(-1, width), dtype=dtype, in_set=True, usual_room=room)
        self.name = self.entry.name

    def rows(self, arrays: Mapping[str, np.ndarray]) -> Compressed:
        """From the entries of F frames."""
        raise NotImplementedError

    def _packed(self, table: np.ndarray, counts: np.ndarray) -> Compressed:
        return Compressed(table.reshape(-1).view(np.uint8), counts.astype(np.int32) * self.entry.nbytes)

    def _begun(self, arrays: Mapping[str, np.ndarray], counts: np.ndarray) -> np.ndarray:
        """The table with each row's kind and entries."""
        table, start = np.zeros((counts.sum(), self.entry.size), self.entry.dtype), self.leading
        table[:, 0] = ROW
        for entry in self.members:
            size = entry.row.size
            table[:, start : start + size] = ragged.rows(arrays[entry.name]).reshape(-1, size)
            start += size
        return table


class EdgeTable(Table):
    def __init__(self, spec: EnvSpec, graph: RowSet) -> None:
        self._links, *members = graph.edges
        super().__init__(f"edges of {graph.name}", [spec.entry(name) for name in members], 3)

    def rows(self, arrays: Mapping[str, np.ndarray]) -> Compressed:
        table = self._begun(arrays, counts := ragged.counts(arrays[self._links]))
        table[:, 1:3] = ragged.rows(arrays[self._links])
        return self._packed(table, counts)


class RowTable(Table):
    def __init__(self, spec: EnvSpec, row_set: RowSet) -> None:
        self.set, self.pointer = row_set, spec.pointer if row_set == spec.pointed else None
        self.edges = EdgeTable(spec, row_set) if row_set.edges else None
        self.combinations, self._mask_size = 0, spec.mask_format().size
        room = None if row_set.padding is None else spec.entry(row_set.entries[0]).shape[0]
        if self.pointer and spec.actions.pointer is not None:
            room = spec.actions.sizes[spec.actions.pointer]
            self.choices = Choices(spec.mask_format(), spec.actions.pointer)
            self.combinations = len(self.choices.combinations)
        members = [spec.entry(name) for name in row_set.entries]
        super().__init__(f"rows of {row_set.name}", members, 2 + self.combinations, room)

    def rows(self, arrays: Mapping[str, np.ndarray]) -> Compressed:
        first, padding = arrays[self.members[0].name], self.set.padding
        counts = ragged.counts(first) if padding is None else np.full(len(first), first.shape[1])
        table, frames = self._begun(arrays, counts), np.repeat(np.arange(len(counts)), counts)
        table[:, 1] = np.arange(len(table)) - (counts.cumsum() - counts)[frames]
        there = np.ones(len(table), bool) if padding is None else (table[:, self.leading :] != padding).any(1)
        if self.pointer:
            mask = arrays[MASK] if MASK in arrays else np.ones((len(counts), self._mask_size), bool)
            table, frames, there = self._with_choices(
                table, frames, there, counts, mask.reshape(len(counts), -1)
            )
        kept = np.flatnonzero(there)[np.argsort(frames[there], stable=True)]
        return self._packed(table[kept], np.bincount(frames[kept], minlength=len(counts)))

    def _with_choices(
        self, table: np.ndarray, frames: np.ndarray, there: np.ndarray, counts: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A legal row is there, whatever it holds. Under an unknown mask, all that is there is legal."""
        assert self.pointer is not None
        values = self.choices.values(mask.shape[1])
        table[:, 1] += self.pointer.before
        numbers, exist = self.pointer.plain_numbers(counts[:, None], values)
        own_frames, order = exist.nonzero()
        plain = np.zeros((len(order), table.shape[1]), table.dtype)
        plain[:, 0], plain[:, 1] = FIRST_PLAIN_CHOICE + order, numbers[exist]
        table, frames = np.concatenate([table, plain]), np.concatenate([frames, own_frames])
        there, numbers = np.pad(there, (0, len(plain))), table[:, 1].astype(int)
        columns = self.choices.columns(np.minimum(numbers, values - 1), values)
        legal = mask[frames[:, None, None], columns].all(axis=2)
        legal |= ((mask.sum(axis=1) == 0)[frames] & (there | (table[:, 0] != ROW)))[:, None]
        table[:, 2 : self.leading] = legal = legal & (numbers < values)[:, None]
        return table, frames, there | legal.any(axis=1)


def _needs_float64(entry: Entry) -> bool:
    small = entry.bounds is not None and max(map(abs, entry.bounds)) <= _EXACT_IN_FLOAT32
    return not (small or np.can_cast(entry.dtype, np.float32))


def padded_rows(most: int, sizes_per_doubling: int = 1) -> int:
    """The next of a few sizes, since XLA compiles a program for each."""
    step = max(_FEWEST_ROWS // 2, 2 ** max(0, (most - 1).bit_length() - 1) // sizes_per_doubling)
    return max(_FEWEST_ROWS, most + -most % step)


def padded(rows: Compressed, entry: Entry, room: int = 0, sizes_per_doubling: int = 1) -> np.ndarray:
    """`[F, rows, width]`, with at least `room` frames."""
    counts = rows.sizes // entry.nbytes
    length = padded_rows(most := int(counts.max()), sizes_per_doubling)
    if entry.usual_room and most <= entry.usual_room:
        length = min(length, entry.usual_room)
    frames = np.zeros((max(room, len(counts)), length, entry.size), entry.dtype)
    numbers = np.frombuffer(rows.data, entry.dtype).reshape(-1, entry.size)
    frames[: len(counts)][np.arange(length) < counts[:, None]] = numbers
    return frames

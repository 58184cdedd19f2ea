"""A log that has been read and checked, as workers get it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.env_spec import MASK, EnvSpec, Observations


class LoggedEpisodes(NamedTuple):
    """Each field has an element for each episode."""

    starts: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray  # bool. The others have met a time limit, or just stop.
    returns: np.ndarray
    checksums: np.ndarray  # uint64, all different

    def only(self, chosen: np.ndarray) -> "LoggedEpisodes":
        return LoggedEpisodes(*(x[chosen] for x in self))

    def sample(self, rows: int) -> "LoggedEpisodes":
        """Episodes from all over the log, with about so many rows at most."""
        order = np.argsort(self.checksums)
        return self.only(np.sort(order[: 1 + np.searchsorted(self.lengths[order].cumsum(), rows)]))

    def rows(self) -> np.ndarray:
        firsts = self.lengths.cumsum() - self.lengths
        return np.arange(self.lengths.sum()) + np.repeat(self.starts - firsts, self.lengths)

    @property
    def informative(self) -> np.ndarray:
        """Whether each shows what came of at least one action: by a next row, or by a true end."""
        return self.terminated | (self.lengths > 1)

    @property
    def clock_length(self) -> int | None:
        """The longest length, if so many episodes have it that a clock must have ended them."""
        longest = self.lengths.max()
        at_the_end, just_before = ((self.lengths == longest - less).sum() for less in (0, 1))
        return int(longest) if at_the_end > max(1, 3 * just_before) else None

    @property
    def fixed_length(self) -> int | None:
        """After how many steps they truly end, if that is always the same. A few may have broken off."""
        ends = self.lengths[self.terminated]
        return (
            self.clock_length
            if len(ends) > len(self.lengths) / 2 and (ends == self.clock_length).all()
            else None
        )

    def time_limits(self) -> np.ndarray:
        """By the number of steps, the chance that a time limit ends an episode there (Kaplan and Meier)."""
        stopped = ~self.terminated | (self.lengths == self.clock_length)
        ended = np.bincount(self.lengths)
        return np.bincount(self.lengths, stopped) / ended[::-1].cumsum()[::-1]


class Split(NamedTuple):
    learnt: LoggedEpisodes
    choosing: LoggedEpisodes  # the best policy
    judging: LoggedEpisodes  # the last figure


class Columns(NamedTuple):
    """Where the matrix has each thing. An action's parts are there by number, and words by their index."""

    inputs: list[int]
    action: list[int]
    mask: list[int]
    reward: int


@dataclass
class Log:
    spec: EnvSpec
    file: Path
    shape: tuple[int, int]
    columns: Columns
    episodes: LoggedEpisodes
    split: Split
    read_again: Callable[[], "Log"]
    """For a node that cannot see the file."""
    owner: Any = field(default=None, repr=False)
    """Keeps the file from being deleted."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"owner": None}

    def open(self) -> np.ndarray:
        if not self.file.exists():
            self.owner = self.read_again()
            self.file = self.owner.file
        return np.asarray(np.memmap(self.file, np.float64, "r", shape=self.shape))

    @functools.cached_property
    def masks(self) -> MaskFormat:
        return self.spec.mask_format()

    def legal(self, rows: np.ndarray) -> np.ndarray:
        """bool `[rows, masks.size]`."""
        if not self.columns.mask:
            return np.ones((len(rows), self.masks.size), bool)
        return self.masks.read(rows[:, self.columns.mask] > 0, (len(rows),), over=True)

    def observation(self, numbers: np.ndarray, legal: np.ndarray) -> Observations:
        """From `[rows, inputs]` and their masks."""
        arrays, start = {}, 0
        for entry in self.spec.inputs:
            own, start = numbers[:, start : start + entry.size], start + entry.size
            arrays[entry.name] = own.reshape(-1, *entry.shape).astype(entry.dtype)
        return arrays | ({MASK: legal.reshape(-1, *self.spec.mask_entry.shape)} if self.spec.masked else {})

    def parts(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, parts]`: the actions' numbers."""
        return rows[:, self.columns.action].astype(np.int32)

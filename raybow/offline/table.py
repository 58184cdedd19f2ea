"""A log as its reader leaves it: a matrix in a temporary file, with each episode's rows together."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.utils import heartbeat

ROW, EPISODE, REWARD, TERMINATED, TRUNCATED, FIRST_FREE = range(6)
"""The columns that every matrix has: the row's number in its file, that of its episode, and so on."""

MOST_NUMBERS = 2_000
"""In a row."""
MOST_WORDS = 256
_BLOCK_NUMBERS = 4_000_000


class Field(NamedTuple):
    """One of the log's columns, or an array in a Minari data set."""

    name: str
    path: nests.Path
    shape: tuple[int, ...]
    columns: tuple[int, ...]  # of the matrix
    words: tuple[str, ...] = ()  # It holds indices into these.

    @property
    def element_names(self) -> list[str]:
        return nests.element_names(self.name, self.shape)


class Table:
    """Its file lasts as long as it does."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.folder = Path(tempfile.mkdtemp(prefix="raybow-log-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.file = self.folder / "rows"
        self.action, self.mask, self.observation = list[Field](), list[Field](), list[Field]()
        self.notes: list[str] = []
        self.row_in_file: Callable[[int], int] = int
        """From the count of the rows that were read to the number that the user sees."""
        self.width, self.rows = FIRST_FREE, 0

    def add(
        self,
        role: list[Field],
        name: str,
        path: nests.Path,
        shape: tuple[int, ...],
        words: tuple[str, ...] = (),
    ) -> None:
        start, self.width = self.width, self.width + int(np.prod(shape))
        if self.width - FIRST_FREE > MOST_NUMBERS:
            raise UsageError(
                f"A row of {self.source} has over {MOST_NUMBERS:,} numbers, which is the most that raybow "
                f"takes. Leave columns such as {name!r} out with env.ignore."
            )
        role.append(Field(name, path, shape, tuple(range(start, self.width)), words))

    @property
    def block_rows(self) -> int:
        return _BLOCK_NUMBERS // self.width

    def append(self, block: np.ndarray) -> None:
        try:
            with self.file.open("ab") as file:
                file.write(np.ascontiguousarray(block, np.float64).data)
        except OSError as error:
            raise UsageError(
                f"Cannot keep the rows of {self.source} in {self.folder.parent}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from None
        self.rows += len(block)

    def blocks(self) -> Iterator[np.ndarray]:
        """Writing to one changes the file. Only one at a time takes memory."""
        for start in range(0, self.rows, self.block_rows):
            shape = min(self.block_rows, self.rows - start), self.width
            yield np.asarray(np.memmap(self.file, np.float64, "r+", 8 * start * self.width, shape))
            heartbeat.beat()

    def at(self, row: float) -> str:
        return f"Row {self.row_in_file(int(row)):,} of {self.source}"


def columns_of(fields: list[Field]) -> list[int]:
    return [column for field in fields for column in field.columns]


def names_of(fields: list[Field]) -> list[str]:
    return [name for field in fields for name in field.element_names]

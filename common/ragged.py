"""Arrays whose elements are tables with any number of rows. They hold a set's frames outside the replay."""

from collections.abc import Sequence

import numpy as np

from raybow.common.messages import Arrays

_COUNTS = "#counts"


def of(tables: Sequence[np.ndarray]) -> np.ndarray:
    """`[len(tables)]`, of objects. NumPy alone would join tables of one length into an array of numbers."""
    return np.fromiter(tables, object, len(tables))


def counts(array: np.ndarray) -> np.ndarray:
    return np.fromiter(map(len, array.flat), np.int32, array.size).reshape(array.shape)


def rows(array: np.ndarray) -> np.ndarray:
    """The rows of all its tables, one after the other. An array of numbers is its own rows."""
    return np.concatenate(array.ravel().tolist()) if array.dtype == object and array.size else array


def split(all_rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Undoes `rows` and `counts`."""
    return of(np.split(all_rows, lengths.cumsum())[:-1]).reshape(lengths.shape)


def flattened(arrays: Arrays) -> Arrays:
    """The same in arrays of numbers alone, for a file."""
    ragged = {name: x for name, x in arrays.items() if x.dtype == object}
    numbers = {name: rows(x) if x.size else np.zeros(0) for name, x in ragged.items()}
    return arrays | numbers | {name + _COUNTS: counts(x) for name, x in ragged.items()}


def restored(arrays: Arrays) -> Arrays:
    """Undoes `flattened`."""
    return {
        name: split(x, arrays[name + _COUNTS]) if name + _COUNTS in arrays else x
        for name, x in arrays.items()
        if not name.endswith(_COUNTS)
    }

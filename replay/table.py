"""Rows of nested tensors, stored in one variable per leaf."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class _Untracked:
    """Hides a nest from `tf.Module`, which would swap its lists and dicts for wrappers."""

    nest: Any


class Table(tf.Module):
    """One variable of shape `[capacity, *shape]` for each leaf of a nest of `tf.TensorSpec`.

    A leaf is called a slot. Rows start as zeros. The variables live on the device that is current when
    the table is built, and `read` and `write` touch only the rows they are given.
    """

    def __init__(self, tensor_spec: Any, capacity: int, scope: str = "Table", *, zeroed: bool = True) -> None:
        """Without `zeroed`, a row holds anything, and takes no memory, until it is written."""
        super().__init__(name="Table")
        if capacity < 1:
            raise ValueError(f"A table needs a capacity of at least 1, not {capacity}.")
        specs = tf.nest.flatten(tensor_spec)
        for spec in specs:
            if not isinstance(spec, tf.TensorSpec):
                raise TypeError(f"A table takes a nest of tf.TensorSpec, but one leaf is {spec!r}.")
        names = _distinct(spec.name or "slot" for spec in specs)
        self._slots = _Untracked(tf.nest.pack_sequence_as(tensor_spec, names))
        self._columns = {
            name: _column(spec, int(capacity), f"{scope}/{name}", zeroed)
            for name, spec in zip(names, specs, strict=True)
        }

    @property
    def slots(self) -> Any:
        """The slots' names, in the structure of the spec."""
        return self._slots.nest

    def variables(self) -> list[tf.Variable]:
        """The slots' variables, in the order of `tf.nest.flatten`."""
        return [self._columns[slot] for slot in tf.nest.flatten(self.slots)]

    def read(self, rows: Any, slots: Any = None) -> Any:
        """Gathers `rows` (integers of any shape) from a nest of slots; by default from all."""
        rows = _as_rows(rows)
        return tf.nest.map_structure(
            lambda slot: self._variable(slot).sparse_read(rows), self.slots if slots is None else slots
        )

    def write(self, rows: Any, values: Any, slots: Any = None) -> tf.Operation | None:
        """Stores `values`, a nest like `slots` whose leaves have the shape `[*rows.shape, *spec.shape]`.

        Of two values for the same row, either may win. For a session, the result is the op to run.
        """
        rows = _as_rows(rows)
        # All values are checked before the first is stored, so a refused write changes nothing.
        checked = [
            (self._variable(slot), self._fit(slot, rows, value))
            for slot, value in _pair(self.slots if slots is None else slots, values)
        ]
        # The raw op: `Variable.scatter_update` adds a read of the whole variable to a graph.
        return session_op(
            [
                tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=value)
                for variable, value in checked
            ]
        )

    def _variable(self, slot: str) -> tf.Variable:
        variable = self._columns.get(slot)
        if variable is None:
            raise ValueError(f"The table has no slot {slot!r}; it has {tf.nest.flatten(self.slots)}.")
        return variable

    def _fit(self, slot: str, rows: tf.Tensor, value: Any) -> tf.Tensor:
        """Converts a value and checks its shape, which the scatter kernel does only loosely."""
        variable = self._variable(slot)
        try:
            value = tf.convert_to_tensor(value, variable.dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Slot {slot!r} holds {variable.dtype.name}: {error}") from error
        shape = rows.shape.concatenate(variable.shape[1:])
        if not shape.is_compatible_with(value.shape):
            raise ValueError(f"Slot {slot!r} needs shape {shape} for these rows, not {value.shape}.")
        return value if value.shape.is_fully_defined() else tf.ensure_shape(value, shape)


def session_op(updates: list[Any]) -> tf.Operation | None:
    """One op that a session runs to make the updates; None where they run by themselves.

    They do so eagerly and inside a `tf.function`, which may not return an op.
    """
    return None if tf.compat.v1.executing_eagerly_outside_functions() else tf.group(updates)


def _distinct(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        candidate, repeats = name, 0
        while candidate in taken:
            repeats += 1
            candidate = f"{name}_{repeats}"
        taken.append(candidate)
    return taken


def _column(spec: tf.TensorSpec, capacity: int, name: str, zeroed: bool) -> tf.Variable:
    if not spec.shape.is_fully_defined():
        raise ValueError(f"{name} needs a fully known shape, not {spec.shape}.")
    # The variable adopts the initial buffer. Nothing else may keep a reference to it: TensorFlow would
    # then copy the whole variable at the first gather or scatter.
    allocate = tf.zeros if zeroed else tf.raw_ops.Empty
    rows = functools.partial(allocate, shape=[capacity, *spec.shape], dtype=spec.dtype)
    # A spec may have any name; a node in a graph may not.
    return tf.Variable(rows, trainable=False, name=re.sub(r"[^A-Za-z0-9_./-]", "_", name))


def _as_rows(rows: Any) -> tf.Tensor:
    rows = tf.convert_to_tensor(rows)
    # An empty Python list converts to floats.
    if not rows.dtype.is_integer and rows.shape.num_elements() != 0:
        raise ValueError(f"Rows must be integers, not {rows.dtype.name}.")
    return rows if rows.dtype in (tf.int32, tf.int64) else tf.cast(rows, tf.int64)


def _pair(slots: Any, values: Any) -> Iterator[tuple[str, Any]]:
    """Walks `values` only as deep as `slots` goes, so that a Python list can be one slot's value."""
    if not tf.nest.is_nested(slots):
        yield slots, values
    elif isinstance(slots, Mapping):
        if not isinstance(values, Mapping) or set(values) != set(slots):
            found = list(values) if isinstance(values, Mapping) else type(values).__name__
            raise ValueError(f"Expected values with the keys {list(slots)}, not {found}.")
        for key in slots:
            yield from _pair(slots[key], values[key])
    else:
        if not isinstance(values, Sequence) or len(values) != len(slots):
            count = len(values) if isinstance(values, Sequence) else type(values).__name__
            raise ValueError(f"Expected {len(slots)} values for the slots {slots}, not {count}.")
        for slot, value in zip(slots, values, strict=True):
            yield from _pair(slot, value)

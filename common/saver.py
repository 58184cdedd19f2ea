"""Moves the values of named variables to and from NumPy arrays."""

import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.utils import safe_pickle


class GlobalVariableSaver:
    """Reads and assigns a fixed set of variables, by name.

    `variables` maps names to TensorFlow or Keras variables; a plain list goes by the variables' own names.
    Left out, it is the global variables that the default graph has now. Eager mode has none.
    """

    def __init__(self, name: str, variables: Mapping[str, Any] | Iterable[Any] | None = None) -> None:
        self.name = name
        self._variables = _by_name(tf.compat.v1.global_variables() if variables is None else variables)
        if not self._variables:
            raise ValueError(
                f"Saver {name!r} has no variables. Build it after the graph's variables or, "
                "in eager mode, pass variables={name: variable}."
            )
        # A graph's assign ops are built once, so that loading never grows it.
        self._placeholders: dict[str, tf.Tensor] = {}
        self._assign_ops: list[tf.Operation] = []
        for key, variable in self._variables.items():
            if variable.initializer is not None:  # Only a graph's variables have one.
                with variable.graph.as_default():
                    value = tf.compat.v1.placeholder(variable.dtype.base_dtype, variable.shape)
                    self._placeholders[key] = value
                    self._assign_ops.append(variable.assign(value, read_value=False))

    def to_arrays(self, session: tf.compat.v1.Session | None = None) -> dict[str, np.ndarray]:
        """A snapshot of the values: later updates of the variables do not change it."""
        self._check_mode(session)
        if session is None:
            values = {key: tensor.numpy() for key, tensor in read_all(self._variables).items()}
        else:
            values = session.run(self._variables)
        return {key: np.asarray(value) for key, value in values.items()}

    def from_arrays(self, session: tf.compat.v1.Session | None, arrays: Mapping[str, Any]) -> None:
        """Assigns every variable or, if any name, shape or dtype does not fit, none."""
        self._check_mode(session)
        if not isinstance(arrays, Mapping):
            raise ValueError(f"Saver {self.name!r} needs a dict of arrays, not {type(arrays).__name__}.")
        missing = [key for key in self._variables if key not in arrays]
        unknown = [key for key in arrays if key not in self._variables]
        if missing or unknown:
            faults = [f"{kind} {keys}" for kind, keys in (("missing", missing), ("unknown", unknown)) if keys]
            raise ValueError(f"Saver {self.name!r} got the wrong variables: {'; '.join(faults)}.")
        values = {key: self._fit(key, array) for key, array in arrays.items()}
        if session is None:
            for key, value in values.items():
                variable = self._variables[key]
                tensor = tf.constant(value, variable.dtype)
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tensor)
        else:
            session.run(self._assign_ops, {self._placeholders[key]: value for key, value in values.items()})

    def to_string(self, session: tf.compat.v1.Session | None = None) -> bytes:
        """A pickle of `to_arrays`."""
        return pickle.dumps(self.to_arrays(session), pickle.HIGHEST_PROTOCOL)

    def from_string(self, session: tf.compat.v1.Session | None, data: bytes) -> None:
        """`from_arrays` for a pickle, which may hold only plain containers and NumPy arrays."""
        self.from_arrays(session, safe_pickle.loads(data))

    def _check_mode(self, session: tf.compat.v1.Session | None) -> None:
        if session is None and self._assign_ops:
            raise ValueError(f"Saver {self.name!r} holds a graph's variables, so it needs a session.")
        if session is not None and not self._assign_ops:
            raise ValueError(f"Saver {self.name!r} holds eager variables, so the session must be None.")

    def _fit(self, key: str, array: Any) -> np.ndarray:
        variable, array = self._variables[key], np.asarray(array)
        where = f"Variable {key!r} of saver {self.name!r}"
        if not variable.shape.is_compatible_with(array.shape):
            raise ValueError(f"{where} has shape {variable.shape}, but its array has {array.shape}.")
        dtype = variable.dtype.base_dtype
        # A copy even of the right dtype: TensorFlow may adopt the buffer, which the caller may reuse.
        if (array.dtype.kind in "OSU") == (dtype == tf.string):
            value = array.astype(dtype.as_numpy_dtype)
            # Rounding to a narrower float is expected. Any other change of value is a mistake.
            if value.dtype == array.dtype or dtype.is_floating or dtype.is_complex or (value == array).all():
                return value
        raise ValueError(f"{where} holds {dtype.name}, which cannot take these {array.dtype} values.")


def read_all(variables: Mapping[str, tf.Variable]) -> dict[str, tf.Tensor]:
    """They share the variables' memory until those next change."""
    # Raw ops, here and in `from_arrays`: a variable's own methods cost several times as much.
    return {key: tf.raw_ops.ReadVariableOp(resource=x.handle, dtype=x.dtype) for key, x in variables.items()}


def _own_name(variable: Any) -> str:
    # The name of a Keras variable is only the last part of its path.
    return getattr(variable, "path", variable.name)


def _by_name(variables: Mapping[str, Any] | Iterable[Any]) -> dict[str, tf.Variable]:
    if isinstance(variables, Mapping):
        pairs = list(variables.items())
    else:
        pairs = [(_own_name(variable), variable) for variable in variables]
    named: dict[str, tf.Variable] = {}
    for name, variable in pairs:
        key = name.removesuffix(":0")
        if key in named:
            raise ValueError(f"Two variables are named {key!r}; pass a mapping that tells them apart.")
        # A Keras variable wraps a TensorFlow one.
        named[key] = variable if isinstance(variable, tf.Variable) else getattr(variable, "value", None)
        if not isinstance(named[key], tf.Variable):
            raise TypeError(f"{key!r} must be a TensorFlow or Keras variable, not {type(variable).__name__}.")
    return named

"""Turns the spaces of Gymnasium, and of the old Gym, into dm_env's specs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tree
from dm_env import specs

from raybow.actors.sources.envs.wrappers import is_a
from raybow.common.specs import nests
from raybow.common.specs.env_spec import holds
from raybow.common.specs.nests import OpaqueSpace, VariableArray

Convert = Callable[[Any], Any]


def to_spec(space: Any, role: str, path: nests.Path = ()) -> Any:
    name, start = nests.dotted(path) or role, getattr(space, "start", 0)
    if is_a(space, "Dict"):
        return {key: to_spec(child, role, (*path, key)) for key, child in space.spaces.items()}
    if is_a(space, "Tuple"):
        return tuple(to_spec(child, role, (*path, index)) for index, child in enumerate(space.spaces))
    if is_a(space, "Box") and space.dtype == bool:
        return specs.Array(space.shape, bool, name)
    if is_a(space, "Box"):
        return specs.BoundedArray(space.shape, space.dtype, space.low, space.high, name)
    if is_a(space, "Discrete") and start == 0:
        return specs.DiscreteArray(int(space.n), space.dtype, name)
    if is_a(space, "Discrete"):
        return specs.BoundedArray((), space.dtype, start, start + (space.n - 1), name)
    if is_a(space, "MultiDiscrete"):
        return specs.BoundedArray(space.shape, space.dtype, start, start + (space.nvec - 1), name)
    if is_a(space, "MultiBinary"):
        return specs.BoundedArray(space.shape, space.dtype, 0, 1, name)
    if is_a(space, "Sequence"):
        return _rows(to_spec(space.feature_space, role, path), listed=not getattr(space, "stack", False))
    if is_a(space, "Graph"):
        parts = {"nodes": space.node_space, "edges": space.edge_space}
        row = {key: to_spec(part, role, (*path, key)) for key, part in parts.items() if part is not None}
        return _rows(row | {"edge_links": specs.BoundedArray((2,), np.int32, 0, 2**31 - 1)}, listed=False)
    return OpaqueSpace(type(space).__name__)


def _rows(row: Any, *, listed: bool) -> Any:
    """The specs of any number of such rows."""

    def variable(path: nests.Path, spec: Any) -> Any:
        if isinstance(spec, OpaqueSpace | VariableArray):
            return spec if isinstance(spec, OpaqueSpace) else OpaqueSpace("nested Sequence or Graph")
        bounds = getattr(spec, "minimum", False), getattr(spec, "maximum", True)
        return VariableArray((-1, *spec.shape), spec.dtype, *bounds, spec.name, len(path), listed)

    return tree.map_structure_with_path(variable, row)


def converter(spec: Any) -> Convert:
    """Gives values the spec's dtypes. One that does not fit passes unchanged, for its reader to judge."""
    if isinstance(spec, OpaqueSpace) or nests.is_set(spec):
        return lambda value: value
    if isinstance(spec, dict):
        by_key = {key: converter(child) for key, child in spec.items()}
        return lambda value: (
            {key: convert(value[key]) for key, convert in by_key.items() if key in value}
            if isinstance(value, Mapping)
            else value
        )
    if isinstance(spec, tuple):
        by_index = [converter(child) for child in spec]
        return lambda value: (
            tuple(convert(child) for convert, child in zip(by_index, value, strict=False))
            if isinstance(value, tuple | list | np.ndarray)
            else value
        )
    dtype, scalar = spec.dtype, spec.shape == ()

    def convert_array(value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == dtype:
            return value
        try:
            array = np.asarray(value)
        except ValueError:
            return value
        if array.dtype != dtype and array.dtype.kind in "biuf" and holds(dtype, array):
            array = array.astype(dtype)
        # A NumPy scalar can be a key of a dict, as a Discrete value should; a 0-d array cannot.
        return array[()] if scalar else array

    return convert_array

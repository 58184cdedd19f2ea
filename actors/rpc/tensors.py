"""Translates specs and shapes between dm_env and the wire, with errors that name the tensor."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from dm_env import specs
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from dm_env_rpc.v1 import tensor_spec_utils, tensor_utils

from raybow.common.errors import UsageError
from raybow.common.specs.nests import VariableArray

MAX_RESPONSE_BYTES = 256 * 2**20

# The protocol lacks these types. Each of the first three fits into its stand-in without loss.
_STAND_INS = {"int16": "int32", "uint16": "int32", "float16": "float32", "float128": "float64"}


def require_unique(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Two tensors are named {repeated[0]!r}. Rename one of them.")


def to_wire(name: str, spec: Any) -> pb.TensorSpec:
    if not isinstance(spec, specs.Array):
        raise UsageError(f"The spec of tensor {name!r} is a {type(spec).__name__}. Use a dm_env.specs.Array.")
    try:
        _require_known_size(spec.shape)
        dtype = _wire_dtype(spec)
        wire = pb.TensorSpec(name=name, shape=spec.shape, dtype=tensor_utils.np_type_to_data_type(dtype))
        if isinstance(spec, specs.BoundedArray) and dtype.kind != "b":
            low, high = (_wire_bound(b, spec.shape).astype(dtype) for b in (spec.minimum, spec.maximum))
            tensor_spec_utils.set_bounds(wire, low, high)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The spec of tensor {name!r} cannot be served: {error}") from None
    return wire


def from_wire(tensor_specs: Mapping[int, pb.TensorSpec]) -> dict[str, specs.Array]:
    """The dm_env specs of a world's actions or observations, by name."""
    require_unique(wire.name for wire in tensor_specs.values())
    result = {}
    for wire in sorted(tensor_specs.values(), key=lambda wire: wire.name):
        try:
            result[wire.name] = _from_wire(wire)
        except (TypeError, ValueError, IndexError) as error:
            raise UsageError(f"The spec of tensor {wire.name!r} is invalid: {error}") from None
    return result


def settle_shape(name: str, tensor: pb.Tensor, max_elements: int) -> None:
    """Replaces a negative length by the real one, since `SpecManager` would take it for a mismatch.

    One element may stand for a tensor of any size, so the size of a message does not bound the memory
    that unpacking it takes. `max_elements` does.
    """
    shape = list(tensor.shape)
    payload = tensor.WhichOneof("payload")
    if payload is None:
        raise ValueError(f"Tensor {name!r} holds no values.")
    count = len(getattr(tensor, payload).array)
    variable = [axis for axis, length in enumerate(shape) if length < 0]
    if len(variable) > 1:
        raise ValueError(f"Tensor {name!r} has more than one variable dimension: {shape}.")
    if variable:
        rest = -math.prod(max(length, -1) for length in shape)
        shape[variable[0]] = 1 if count == 1 else count // max(rest, 1)
        tensor.shape[:] = shape
    size = math.prod(shape)
    if count not in (1, size):
        raise ValueError(f"Tensor {name!r} has {count} elements, which do not fill the shape {shape}.")
    if size > max_elements:
        raise ValueError(f"Tensor {name!r} has {size:,} elements, and the limit is {max_elements:,}.")


def _require_known_size(shape: Iterable[int]) -> None:
    if sum(length < 0 for length in shape) > 1:
        raise ValueError("only one dimension may be variable.")


def _wire_dtype(spec: specs.Array) -> np.dtype:
    if isinstance(spec, specs.StringArray) and spec.string_type is str:
        return np.dtype(str)
    if spec.dtype.kind not in "biuf":
        raise TypeError("it holds neither numbers nor text. Use a numeric dtype or a StringArray of str.")
    # Booleans cannot carry bounds, which matters only if the bounds rule a value out.
    if (
        spec.dtype.kind == "b"
        and isinstance(spec, specs.BoundedArray)
        and np.any(spec.minimum == spec.maximum)
    ):
        return np.dtype(np.uint8)
    return np.dtype(_STAND_INS.get(spec.dtype.name, spec.dtype.name))


def _wire_bound(bound: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """dm_env takes any bound that broadcasts, but the wire only one value or all of them."""
    values = np.unique(bound)
    return values.reshape(()) if values.size == 1 else np.broadcast_to(bound, shape)


def _from_wire(wire: pb.TensorSpec) -> specs.Array:
    # `dm_env_utils` would overflow on a uint8 of 0..255, and fail on a variable shape with bounds.
    shape = tuple(max(length, -1) for length in wire.shape)
    _require_known_size(shape)
    dtype = tensor_utils.data_type_to_np_type(wire.dtype)
    has_min, has_max = (bound.WhichOneof("payload") is not None for bound in (wire.min, wire.max))
    if not (has_min or has_max):
        if wire.dtype == pb.DataType.STRING:
            return specs.StringArray(shape, name=wire.name)
        return specs.Array(shape, dtype, wire.name)
    bounds = tensor_spec_utils.bounds(wire)
    if -1 in shape:
        return VariableArray(shape, dtype, bounds.min, bounds.max, wire.name)
    if not shape and dtype.kind in "iu" and has_max and bounds.min == 0:
        return specs.DiscreteArray(int(bounds.max) + 1, dtype, wire.name)
    return specs.BoundedArray(shape, dtype, bounds.min, bounds.max, wire.name)

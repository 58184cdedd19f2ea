"""Builds a world from a client's settings, of which only those that the operator allows get through."""

import dataclasses
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import dm_env
import numpy as np
from dm_env_rpc.v1 import dm_env_flatten_utils, tensor_utils
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from google.rpc import code_pb2

from raybow.actors.rpc import tensors
from raybow.actors.rpc.refusal import Refusal, guarded
from raybow.actors.rpc.world import World, close_quietly

Make = Callable[[int, Mapping[str, Any]], dm_env.Environment]

_MAX_SETTING_ELEMENTS = 2**16


@dataclasses.dataclass(frozen=True)
class Factory:
    make: Make
    allowed_settings: frozenset[str]
    max_action_elements: int

    def build(self, wire_settings: Mapping[str, pb.Tensor]) -> World:
        try:
            settings = self._unpack(wire_settings)
            seed = settings.pop("seed", secrets.randbits(31))
            if type(seed) is not int or seed < 0:
                raise ValueError("World setting 'seed' must be one integer, 0 or more.")
        except ValueError as error:
            raise Refusal(code_pb2.INVALID_ARGUMENT, str(error)) from None
        # A factory that fails when given settings most likely objects to them.
        with guarded(code_pb2.INVALID_ARGUMENT if settings else code_pb2.INTERNAL, "Making the environment"):
            env = self.make(seed, settings)
            try:
                return World(env, self.max_action_elements)
            except BaseException:
                close_quietly(env)
                raise

    def _unpack(self, wire_settings: Mapping[str, pb.Tensor]) -> dict[str, Any]:
        allowed = self.allowed_settings | {"seed"}
        flat = {}
        for name, tensor in wire_settings.items():
            if name not in allowed:
                raise ValueError(
                    f"There is no world setting {name[:100]!r}. Allowed: {', '.join(sorted(allowed))}."
                )
            if tensor.HasField("protos"):
                raise ValueError(f"World setting {name!r} must hold numbers, booleans or text.")
            tensors.settle_shape(name, tensor, _MAX_SETTING_ELEMENTS)
            flat[name] = np.asarray(tensor_utils.unpack_tensor(tensor)).tolist()
        return dm_env_flatten_utils.unflatten_dict(flat, ".")

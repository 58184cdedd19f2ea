"""One `dm_env.Environment` that behaves as a world of the protocol."""

import contextlib
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from dm_env_rpc.v1.spec_manager import SpecManager
from google.rpc import code_pb2

from raybow.actors.rpc import tensors
from raybow.actors.rpc.names import DISCOUNT, MASKS, REWARD
from raybow.actors.rpc.refusal import Refusal, guarded
from raybow.actors.sources.envs.wrappers import find_masks
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.actions import Actions
from raybow.common.specs.env_spec import MASK


class World:
    """Only the joined connection steps a world, so stepping takes no lock."""

    def __init__(self, env: dm_env.Environment, max_action_elements: int) -> None:
        self._env = env
        self._max_action_elements = max_action_elements
        self._running = self._interrupted = False

        self._action_nest = env.action_spec()
        actions = [
            (_name(path, spec, "action"), spec) for path, spec in tree.flatten_with_path(self._action_nest)
        ]
        observations = []
        self._paths = {}
        for path, spec in tree.flatten_with_path(env.observation_spec()):
            if isinstance(spec, nests.OpaqueSpace):
                continue
            name = _name(path, spec, "observation")
            # These two names belong to the step's own reward and discount.
            name = f"observed_{name}" if name in (REWARD, DISCOUNT) else name
            observations.append((name, spec))
            self._paths[name] = path, spec
        self._masks = find_masks(env)
        if self._masks:
            self._mask_format = MaskFormat(Actions.from_dm_env(self._action_nest))
            self._mask = np.ones(self._mask_format.size, bool)
            observations.append((MASKS, specs.Array((-1,), bool)))
        self._observation: Any = None
        # Bounds are left out, since the first step of an episode has a reward of 0 on the wire.
        single = getattr(env.reward_spec(), "dtype", None) == np.float32
        observations.append((REWARD, specs.Array((), np.float32 if single else np.float64)))
        observations.append((DISCOUNT, specs.Array((), np.float64)))

        self.specs = pb.ActionObservationSpecs(actions=_number(actions), observations=_number(observations))
        self._actions = SpecManager(self.specs.actions)
        self._observations = SpecManager(self.specs.observations)
        self._action_specs = dict(actions)

    def restart(self) -> None:
        """Makes the next step start an episode."""
        self._running = False

    def interrupt(self) -> None:
        """Makes the next step the last of a running episode. Any thread may call this."""
        self._interrupted = True

    def step(self, request: pb.StepRequest) -> pb.StepResponse:
        # Everything is checked before the environment moves, so a refused request changes nothing.
        names = {_known(self._observations, uid, "observation") for uid in request.requested_observations}
        starting = not self._running
        action = None if starting else self._action(request)
        interrupted, self._interrupted = self._interrupted and not starting, False
        self._running = False  # Stays so if the environment raises.
        with guarded(code_pb2.INTERNAL, "The environment"):
            step = self._env.reset() if starting else self._env.step(action)
            if step.first() and not starting:
                raise ValueError("It started an episode without ending the one before.")
            numbers = (0.0, 1.0) if starting else (step.reward, step.discount)
            reward, discount = (float(np.asarray(number).item()) for number in numbers)
            values: dict[str, Any] = {REWARD: reward, DISCOUNT: discount}
            if MASKS in names:
                values[MASKS] = self._legal(ended=not discount and step.last())
            if step.observation is not None or discount:  # A true end may have none. The wire needs one.
                self._observation = step.observation
            observations = self._observations.pack(
                {n: values[n] if n in values else _found(self._observation, *self._paths[n]) for n in names}
            )
        if step.last() or interrupted:
            return pb.StepResponse(
                state=pb.INTERRUPTED if discount else pb.TERMINATED, observations=observations
            )
        self._running = True
        return pb.StepResponse(state=pb.RUNNING, observations=observations)

    def close(self) -> None:
        close_quietly(self._env)

    def _legal(self, *, ended: bool) -> np.ndarray:
        mask = None if ended or not self._masks else self._masks()
        # A step without a mask allows everything, in the form of the masks before it.
        self._mask = np.ones_like(self._mask) if mask is None else self._mask_format.in_a_row(mask)
        return self._mask

    def _action(self, request: pb.StepRequest) -> Any:
        try:
            for uid, tensor in request.actions.items():
                tensors.settle_shape(_known(self._actions, uid, "action"), tensor, self._max_action_elements)
            given = self._actions.unpack(request.actions)
            values = [
                _checked(name, spec, given[name]) if name in given else _default(spec)
                for name, spec in self._action_specs.items()
            ]
        except ValueError as error:
            raise Refusal(code_pb2.INVALID_ARGUMENT, str(error)) from None
        return tree.unflatten_as(self._action_nest, values)


def close_quietly(env: dm_env.Environment) -> None:
    with contextlib.suppress(Refusal), guarded(code_pb2.INTERNAL, "Closing the environment"):
        env.close()


def _found(observation: Any, path: nests.Path, spec: Any) -> Any:
    if getattr(spec, "depth", None) is None:
        return nests.pick(observation, path)
    rows = nests.pick_rows(observation, path, spec.depth, spec.listed)
    return np.asarray([] if rows is None else rows, spec.dtype).reshape(spec.shape)


def _name(path: nests.Path, spec: Any, fallback: str) -> str:
    if path:
        return nests.dotted(path)
    name = getattr(spec, "name", None)
    return name if name and name != MASK else fallback


def _number(named: list[tuple[str, Any]]) -> dict[int, pb.TensorSpec]:
    tensors.require_unique(name for name, _ in named)
    return {uid: tensors.to_wire(name, spec) for uid, (name, spec) in enumerate(named, start=1)}


def _known(manager: SpecManager, uid: int, kind: str) -> str:
    try:
        return manager.uid_to_name(uid)
    except KeyError:
        raise Refusal(code_pb2.INVALID_ARGUMENT, f"There is no {kind} with uid {uid}.") from None


def _checked(name: str, spec: specs.Array, value: Any) -> Any:
    """The value in the environment's own dtype, which may be narrower than that on the wire."""
    if isinstance(spec, specs.BoundedArray):
        low, high = spec.minimum, spec.maximum
    elif spec.dtype.kind in "iu":
        low, high = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    else:
        return np.array(value, spec.dtype)[()]
    if not ((low <= value) & (value <= high)).all():  # NaN fails both comparisons.
        raise ValueError(f"Action {name!r} is {value}, outside its bounds {low} to {high}.")
    return np.array(value, spec.dtype)[()]


def _default(spec: specs.Array) -> Any:
    """The protocol lets a client leave any action out. It then takes the valid value nearest to 0."""
    shape = [max(length, 0) for length in spec.shape]
    value = np.full(shape, "" if isinstance(spec, specs.StringArray) else 0, spec.dtype)
    if isinstance(spec, specs.BoundedArray):
        np.clip(value, spec.minimum, spec.maximum, out=value)
    return value[()]

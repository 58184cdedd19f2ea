"""Rewrites the responses that servers may send but `DmEnvAdaptor` fails on."""

from typing import Any

from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb

from raybow.actors.rpc import tensors
from raybow.actors.rpc.link import Link

_MAX_EMPTY_EPISODES = 100


class Mender:
    """Stands between a `DmEnvAdaptor` and its link, and keeps the world's specs in dm_env's terms."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._running = False
        self._names: dict[int, str] = {}
        self.observations: dict[str, Any] = {}
        self.actions: dict[str, Any] = {}

    def send(self, request: Any) -> Any:
        if isinstance(request, pb.StepRequest):
            return self._step(request)
        response = self._link.send(request)
        if isinstance(request, pb.JoinWorldRequest | pb.ResetRequest):
            self._running = False
            self._take_specs(response.specs, joining=isinstance(request, pb.JoinWorldRequest))
        return response

    def _take_specs(self, wire: pb.ActionObservationSpecs, *, joining: bool) -> None:
        observations, actions = tensors.from_wire(wire.observations), tensors.from_wire(wire.actions)
        if not joining and (observations, actions) != (self.observations, self.actions):
            raise ValueError("The world changed its specs in a reset.")
        self.observations, self.actions = observations, actions
        self._names = {uid: spec.name for uid, spec in wire.observations.items()}
        # The adaptor checks no value against bounds, but fails to read some valid ones.
        for spec in (*wire.observations.values(), *wire.actions.values()):
            spec.ClearField("min")
            spec.ClearField("max")

    def _step(self, request: pb.StepRequest) -> pb.StepResponse:
        # An episode that is over before its first action holds no transition, so it is passed over.
        for _ in range(_MAX_EMPTY_EPISODES):
            response = self._link.send(request)
            if response.state not in (pb.RUNNING, pb.TERMINATED, pb.INTERRUPTED):
                raise ValueError(f"A step has the invalid state {response.state}.")
            if self._running or response.state == pb.RUNNING:
                break
        else:
            raise ValueError(f"{_MAX_EMPTY_EPISODES} episodes in a row ended before their first action.")
        self._running = response.state == pb.RUNNING
        observations = response.observations
        for uid in set(observations).difference(request.requested_observations):
            del observations[uid]
        for uid in request.requested_observations:
            if uid not in observations:
                raise ValueError(f"A step lacks the observation {self._names[uid]!r}.")
            tensors.settle_shape(self._names[uid], observations[uid], tensors.MAX_RESPONSE_BYTES)
        return response

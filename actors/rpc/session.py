"""Answers the requests of one client's stream, in order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from google.rpc import code_pb2, status_pb2

from raybow.actors.rpc.factory import Factory
from raybow.actors.rpc.refusal import Refusal
from raybow.actors.rpc.registry import Registry
from raybow.actors.rpc.world import World


class Session:
    def __init__(self, registry: Registry, factory: Factory) -> None:
        self._registry = registry
        self._factory = factory
        self._world: World | None = None

    def serve(self, requests: Iterable[pb.EnvironmentRequest]) -> Iterator[pb.EnvironmentResponse]:
        for request in requests:
            kind = request.WhichOneof("payload")
            try:
                response = pb.EnvironmentResponse(**{kind: self._answer(kind, request)})
            except Refusal as refusal:
                # An environment's error may quote a file name that is no valid UTF-8.
                message = str(refusal).encode(errors="replace").decode()
                response = pb.EnvironmentResponse(error=status_pb2.Status(code=refusal.code, message=message))
            yield response

    def end(self) -> None:
        self._registry.leave(self, for_good=True)

    def _answer(self, kind: str | None, request: pb.EnvironmentRequest) -> Any:
        match kind:
            case "step":
                return self._joined().step(request.step)
            case "create_world":
                name = self._registry.create(self, lambda: self._factory.build(request.create_world.settings))
                return pb.CreateWorldResponse(world_name=name)
            case "join_world":
                if self._world is not None:
                    raise Refusal(code_pb2.FAILED_PRECONDITION, "Leave the joined world before joining one.")
                _refuse_settings(kind, request.join_world.settings)
                self._world = self._registry.join(self, request.join_world.world_name)
                self._world.restart()
                return pb.JoinWorldResponse(specs=self._world.specs)
            case "reset":
                world = self._joined()
                _refuse_settings(kind, request.reset.settings)
                world.restart()
                return pb.ResetResponse(specs=world.specs)
            case "reset_world":
                world = self._registry.find(request.reset_world.world_name)
                _refuse_settings(kind, request.reset_world.settings)
                if world is self._world:
                    world.restart()
                else:
                    world.interrupt()
                return pb.ResetWorldResponse()
            case "leave_world":
                self._world = None
                self._registry.leave(self)
                return pb.LeaveWorldResponse()
            case "destroy_world":
                self._registry.destroy(request.destroy_world.world_name)
                return pb.DestroyWorldResponse()
            case None:
                raise Refusal(code_pb2.INVALID_ARGUMENT, "The request is empty.")
        raise Refusal(code_pb2.UNIMPLEMENTED, f"This server does not support {kind} requests.")

    def _joined(self) -> World:
        if self._world is None:
            raise Refusal(code_pb2.FAILED_PRECONDITION, "Join a world first.")
        return self._world


def _refuse_settings(kind: str, settings: Mapping[str, Any]) -> None:
    if settings:
        raise Refusal(
            code_pb2.INVALID_ARGUMENT,
            f"There is no {kind} setting {min(settings)[:100]!r}. Only create_world takes settings.",
        )

"""The server's worlds: how many there may be, who holds each, and when it is freed."""

import dataclasses
import secrets
import threading
from collections.abc import Callable

from google.rpc import code_pb2

from raybow.actors.rpc.refusal import Refusal
from raybow.actors.rpc.world import World


@dataclasses.dataclass
class _Hold:
    world: World
    creator: object | None
    agent: object | None = None


class Registry:
    """A world lives until it is destroyed, or until its creator is gone and nobody is joined to it.

    Environments are built and closed outside the lock, so a slow one holds up no other client.
    """

    def __init__(self, max_worlds: int) -> None:
        self._max_worlds = max_worlds
        self._places = threading.Semaphore(max_worlds)
        self._lock = threading.Lock()
        self._holds: dict[str, _Hold] = {}

    def create(self, client: object, build: Callable[[], World]) -> str:
        if not self._places.acquire(blocking=False):
            raise Refusal(
                code_pb2.RESOURCE_EXHAUSTED, f"The server is at its limit of {self._max_worlds} worlds."
            )
        try:
            world = build()
        except BaseException:
            self._places.release()
            raise
        # Whoever knows a name can join or destroy the world, so names cannot be guessed.
        name = f"world-{secrets.token_hex(12)}"
        with self._lock:
            self._holds[name] = _Hold(world, client)
        return name

    def find(self, name: str) -> World:
        with self._lock:
            return self._hold(name).world

    def join(self, client: object, name: str) -> World:
        with self._lock:
            hold = self._hold(name)
            if hold.agent is not None:
                raise Refusal(code_pb2.FAILED_PRECONDITION, f"World {name!r} already has its one agent.")
            hold.agent = client
            return hold.world

    def destroy(self, name: str) -> None:
        with self._lock:
            if self._hold(name).agent is not None:
                raise Refusal(
                    code_pb2.FAILED_PRECONDITION, f"World {name!r} has an agent, who must leave first."
                )
            world = self._holds.pop(name).world
        self._free(world)

    def leave(self, client: object, *, for_good: bool = False) -> None:
        with self._lock:
            for hold in self._holds.values():
                if hold.agent is client:
                    hold.agent = None
                if for_good and hold.creator is client:
                    hold.creator = None
            unheld = [name for name, h in self._holds.items() if h.creator is None and h.agent is None]
            worlds = [self._holds.pop(name).world for name in unheld]
        for world in worlds:
            self._free(world)

    def take_all(self) -> list[World]:
        with self._lock:
            holds, self._holds = self._holds, {}
        return [hold.world for hold in holds.values()]

    def _hold(self, name: str) -> _Hold:
        if name not in self._holds:
            raise Refusal(code_pb2.NOT_FOUND, f"There is no world named {name[:100]!r}.")
        return self._holds[name]

    def _free(self, world: World) -> None:
        try:
            world.close()
        finally:
            self._places.release()

"""An actor's end of central inference."""

import contextlib
import os
import socket
import tempfile
import time
from collections.abc import Callable

import numpy as np

from raybow.actors.inference.protocol import PATH_BYTES, Endpoint
from raybow.actors.inference.slot import Answer, Request, Slot
from raybow.common.errors import RunError
from raybow.common.networks.architecture import Architecture
from raybow.common.policy_state import State
from raybow.common.utils import heartbeat

_MEMORY_FOLDER = "/dev/shm" if os.path.isdir("/dev/shm") else None
_RETRY_SECONDS = 0.1


class Link:
    """Carries one request at a time. After any failure it is down, until `connect` mends it."""

    def __init__(self, architecture: Architecture, rows: int, hang_seconds: float) -> None:
        self._architecture, self._hang_seconds = architecture, hang_seconds
        self._slot = self._private_slot = Slot(architecture, rows)
        self._socket: socket.socket | None = None
        self._endpoint: Endpoint | None = None
        self._failing_since: float | None = None
        self.meanwhile: Callable[[], None] = lambda: None
        """Called between a request and the wait for its answer."""

    @property
    def is_up(self) -> bool:
        return self._socket is not None

    def connect(self, endpoint: Endpoint) -> None:
        """Raises only if an endpoint stays out of reach for longer than a hung worker stays in its place."""
        if endpoint != self._endpoint:
            self.close()
            self._endpoint, self._failing_since = endpoint, None
        if self.is_up:
            return
        try:
            self._open(endpoint)
            self._failing_since = None
        except OSError as error:
            self.close()
            self._failing_since = self._failing_since or time.monotonic()
            if time.monotonic() - self._failing_since > 2 * self._hang_seconds:
                raise RunError(
                    f"The inference worker at {endpoint.host}:{endpoint.port} is out of reach: {error}. "
                    "Open all ports between the nodes, or set actors.inference=local."
                ) from None
            time.sleep(_RETRY_SECONDS)
        heartbeat.beat()

    def ask(self, state: State, legal: np.ndarray, forced: np.ndarray, *, earlier: bool) -> Answer | None:
        if self._socket is None:
            return None
        slot = self._slot
        rows = slot.write_request(Request(state.stacks, legal, state.memory, forced), earlier=earlier)
        try:
            self._socket.sendall(b"".join([slot.request_message, rows]) if rows else slot.request_message)
        except OSError:
            self.close()
            return None
        self.meanwhile()
        try:
            _receive(self._socket, slot.answer_message)
        except OSError:
            self.close()
            return None
        return slot.read_answer(len(legal))

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None

    def _open(self, endpoint: Endpoint) -> None:
        self._socket = server = socket.create_connection(endpoint[:2], self._hang_seconds / 3)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        private, shared = self._private_slot, memoryview(bytearray(1))
        with contextlib.ExitStack() as named:  # The file has a name only until both ends have it open.
            path = b""
            if server.getsockname()[0] == server.getpeername()[0]:
                with contextlib.suppress(OSError):  # A container has little room. The socket will do then.
                    file = named.enter_context(
                        tempfile.NamedTemporaryFile(prefix="raybow", dir=_MEMORY_FOLDER)
                    )
                    if os.write(file.fileno(), bytes(private.size)) == private.size:
                        path = os.fsencode(file.name)
            server.sendall(endpoint.token + path.ljust(PATH_BYTES, b"\0"))
            _receive(server, shared)
            self._slot = Slot(self._architecture, private.rows, file.fileno()) if shared[0] else private


def _receive(server: socket.socket, message: memoryview) -> None:
    while message:
        if not (count := server.recv_into(message)):
            raise ConnectionError("it has closed the connection")
        message = message[count:]

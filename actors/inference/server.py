"""The inference worker's end of the actors' links: gathers the requests that have come, and answers them."""

import contextlib
import hmac
import os
import secrets
import selectors
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from raybow.actors.inference.protocol import PATH_BYTES, TOKEN_BYTES, Endpoint
from raybow.actors.inference.slot import Slot
from raybow.common.networks.architecture import Architecture

_POLL_SECONDS = 0.2
_SEND_SECONDS = 5.0  # An answer nearly always fits the socket's buffer.


@dataclass(eq=False)
class _Caller:
    socket: socket.socket
    message: memoryview  # that is on its way
    received: int = 0
    slot: Slot | None = None  # once it has shown the token


class Server:
    """It never waits for a batch to fill: the requests that come during one batch make the next."""

    def __init__(self, architecture: Architecture, rows: int, host: str) -> None:
        self._architecture, self._rows = architecture, rows
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.endpoint = Endpoint(host, self._listener.getsockname()[1], secrets.token_bytes(TOKEN_BYTES))
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self.wanted = True

    def serve(self, answer: Callable[[list[Slot]], None]) -> None:
        """Until it is no longer `wanted`. `answer` writes an answer into each of the slots."""
        try:
            while self.wanted:
                asking: dict[_Caller, Slot] = {}
                for key, _ in self._selector.select(_POLL_SECONDS):
                    if key.data is None:
                        self._accept()
                    elif (slot := self._read(key.data)) is not None:
                        asking[key.data] = slot
                if asking:
                    answer(list(asking.values()))
                for caller, slot in asking.items():
                    try:
                        caller.socket.sendall(slot.answer_message)
                    except OSError:
                        self._drop(caller)
        finally:
            for key in list(self._selector.get_map().values()):
                (key.data.socket if key.data else self._listener).close()
            self._selector.close()

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):  # The caller has given up.
            link, _ = self._listener.accept()
            link.settimeout(_SEND_SECONDS)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            greeting = memoryview(bytearray(TOKEN_BYTES + PATH_BYTES))
            self._selector.register(link, selectors.EVENT_READ, _Caller(link, greeting))

    def _read(self, caller: _Caller) -> Slot | None:
        """Takes what has come, and returns the caller's slot if a request is now whole."""
        try:
            if not (count := caller.socket.recv_into(caller.message[caller.received :])):
                raise ConnectionError
            caller.received = (caller.received + count) % len(caller.message)
            if caller.received:
                return None
            if (slot := caller.slot) is None:
                self._admit(caller)
                return None
            is_request = caller.message is slot.request_message
            if is_request and (size := slot.bytes_to_follow):
                caller.message = memoryview(bytearray(size))
                return None
            slot.read_rows(caller.message)
            caller.message = slot.request_message
            return slot
        except OSError:
            self._drop(caller)
        return None

    def _admit(self, caller: _Caller) -> None:
        token, path = caller.message[:TOKEN_BYTES], bytes(caller.message[TOKEN_BYTES:]).rstrip(b"\0")
        if not hmac.compare_digest(token, self.endpoint.token):
            raise PermissionError
        # Containers may share an address and not their files.
        if shared := (file := Path(os.fsdecode(path))).is_file():
            with file.open("r+b") as opened:
                caller.slot = Slot(self._architecture, self._rows, opened.fileno())
        else:
            caller.slot = Slot(self._architecture, self._rows)
        caller.message = caller.slot.request_message
        caller.socket.sendall(bytes([shared]))
        if shared:  # One byte never has to wait, and a timeout costs a system call each time.
            caller.socket.setblocking(False)

    def _drop(self, caller: _Caller) -> None:
        self._selector.unregister(caller.socket)
        caller.socket.close()

"""Serves environments over dm_env_rpc: the socket, its limits and its threads."""

import math
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

import grpc
from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc

from raybow.actors.rpc import tls
from raybow.actors.rpc.factory import Factory, Make
from raybow.actors.rpc.options import Address
from raybow.actors.rpc.registry import Registry
from raybow.actors.rpc.session import Session
from raybow.actors.rpc.tensors import MAX_RESPONSE_BYTES
from raybow.common.errors import UsageError

_SPARE_CONNECTIONS = 16


class Server:
    """A running server. As a context manager, it stops on exit."""

    def __init__(
        self, server: grpc.Server, address: Address, registry: Registry, threads: "_Threads"
    ) -> None:
        self.port = address.port
        self.address = str(address)
        self._server = server
        self._registry = registry
        self._threads = threads
        self._stopped = threading.Event()

    def wait(self, timeout_seconds: float | None = None) -> bool:
        """Blocks until `stop` has finished, and says whether it has. Ctrl-C interrupts it."""
        return self._stopped.wait(timeout_seconds)

    def stop(self, patience_seconds: float = 5.0) -> None:
        """Ends all streams and closes every environment, waiting at most twice the patience for hung ones."""
        self._server.stop(grace=None)
        # Each stream closes its own worlds as it ends, on the thread that built and stepped them.
        self._threads.join(patience_seconds)
        if stuck := self._registry.take_all():
            closers = _Threads()
            for world in stuck:
                closers.submit(world.close)
            closers.join(patience_seconds)
        self._stopped.set()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def start_server(
    make: Make,
    host: str = "127.0.0.1",
    port: int = 0,
    max_worlds: int = 256,
    *,
    allowed_settings: Iterable[str] = (),
    max_connections: int | None = None,
    max_request_bytes: int = 4 * 2**20,
    keepalive_seconds: float = 30.0,
    tls_cert_file: tls.File = None,
    tls_key_file: tls.File = None,
    tls_ca_file: tls.File = None,
) -> Server:
    """Serves worlds that `make(seed, settings)` builds. Port 0 takes a free one.

    `make` is called from several threads at once. docs/rpc.md describes the other arguments.
    """
    if max_connections is None:
        max_connections = max_worlds + _SPARE_CONNECTIONS
    for name, value, most in (
        ("max_worlds", max_worlds, 100_000),
        ("max_connections", max_connections, 1_000_000),
        ("max_request_bytes", max_request_bytes, MAX_RESPONSE_BYTES),
        ("keepalive_seconds", keepalive_seconds, 1_000_000),
    ):
        if not 0 < value <= most:
            raise UsageError(f"{name} must be above 0 and at most {most:,}, not {value}.")
    secure = tls_cert_file or tls_key_file or tls_ca_file
    credentials = tls.server_credentials(tls_ca_file, tls_cert_file, tls_key_file) if secure else None
    address = Address(host.strip("[]"), port)
    _require_free(address)

    keepalive_ms = math.ceil(keepalive_seconds * 1000)
    options = [
        # By default, a second server on the port would silently get half of the clients.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", max_request_bytes),
        ("grpc.max_send_message_length", MAX_RESPONSE_BYTES),
        ("grpc.keepalive_time_ms", keepalive_ms),
        ("grpc.keepalive_timeout_ms", keepalive_ms),
        ("grpc.http2.ping_timeout_ms", keepalive_ms),
        ("grpc.http2.max_pings_without_data", 0),
        # Sockets get room beyond the streams, so that a client over the limit is told why.
        ("grpc.max_allowed_incoming_connections", max_connections + _SPARE_CONNECTIONS),
        ("grpc.max_connection_idle_ms", 60_000),
    ]
    registry, threads = Registry(max_worlds), _Threads()
    server = grpc.server(threads, options=options, maximum_concurrent_rpcs=max_connections)
    service = _Service(registry, Factory(make, frozenset(allowed_settings), max_request_bytes))
    dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(service, server)
    try:
        if credentials is None:
            port = server.add_insecure_port(str(address))
        else:
            port = server.add_secure_port(str(address), credentials)
    except RuntimeError:
        raise UsageError(f"Cannot listen on {address}. Choose another host or port.") from None
    server.start()
    return Server(server, address._replace(port=port), registry, threads)


def _require_free(address: Address) -> None:
    """gRPC does not say why it cannot listen, and is content with any one of a name's addresses."""
    if not address.host or not 0 <= address.port < 2**16:
        raise UsageError(f"Cannot listen on {address}. Give a host, and a port from 0 to 65535.")
    try:
        socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        ).close()
    except (OSError, TypeError) as error:
        raise UsageError(f"Cannot listen on {address}: {error}. Choose another host or port.") from None


class _Service(dm_env_rpc_pb2_grpc.EnvironmentServicer):
    def __init__(self, registry: Registry, factory: Factory) -> None:
        self._registry = registry
        self._factory = factory

    def Process(self, request_iterator: Iterable[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        session = Session(self._registry, self._factory)
        try:
            yield from session.serve(request_iterator)
        finally:
            session.end()


class _Threads(futures.Executor):
    """A daemon thread for each call. The threads of a pool would let a hung simulator block the exit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        thread = threading.Thread(target=run, name="raybow-rpc-stream", daemon=True)
        with self._lock:
            thread.start()
            self._threads.add(thread)
        return future

    def join(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join(max(due - time.monotonic(), 0))

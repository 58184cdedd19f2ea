"""One stream to a dm_env_rpc server, with a deadline on every request."""

import math
import threading
import time
from typing import Any

import grpc
from dm_env_rpc.v1 import connection, dm_env_rpc_pb2_grpc, message_utils

from raybow.actors.rpc import tls
from raybow.actors.rpc.options import Address, Options
from raybow.actors.rpc.tensors import MAX_RESPONSE_BYTES
from raybow.common.errors import RunError


class LinkError(RunError):
    """The stream is gone for good. `unreachable` means that nothing ever answered on it."""

    def __init__(self, message: str, unreachable: bool = False) -> None:
        super().__init__(message)
        self.unreachable = unreachable


class Link:
    """A connection for dm-env-rpc's client. Its own has no deadline, and leaks a thread when closed."""

    def __init__(self, address: Address, options: Options) -> None:
        self._address = address
        self._timeout_seconds = options.timeout_seconds
        self._channel = _open_channel(address, options)
        self._stream = connection.StreamReaderWriter(dm_env_rpc_pb2_grpc.EnvironmentStub(self._channel))
        self._sending = threading.Lock()
        self._answered = self._expired = self._closed = False
        self._request_due = self._link_due = math.inf
        self._wake = threading.Event()
        threading.Thread(target=self._watch, name="raybow-rpc-deadline", daemon=True).start()

    def send(self, request: Any) -> Any:
        """Raises `DmEnvRpcError` if the server refuses, after which the link is still good."""
        packed, field = message_utils.pack_environment_request(request)
        with self._sending:
            if self._closed:
                raise LinkError(f"The connection to the dm_env_rpc server at {self._address} is closed.")
            self._request_due = time.monotonic() + self._timeout_seconds
            try:
                self._stream.write(packed)
                response = self._stream.read()
            except BaseException as error:
                # Also after Ctrl-C: a late answer would be taken for that of the next request.
                self.close()
                if isinstance(error, grpc.RpcError | StopIteration) or self._expired:
                    raise self._explain(error, field) from None
                raise
            finally:
                self._request_due = math.inf
        self._answered = True
        return message_utils.unpack_environment_response(response, field)

    def expire_in(self, seconds: float) -> None:
        """Gives all remaining requests together, one in flight included, this long."""
        self._link_due = time.monotonic() + seconds
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._stream.write(None)  # Ends the gRPC thread that waits for requests.
        self._channel.close()

    def _watch(self) -> None:
        # No request is due sooner than a whole timeout after it starts, so `send` never has to wake us.
        while not self._closed:
            left = min(self._request_due, self._link_due) - time.monotonic()
            if left <= 0:
                self._expired = True
                self.close()
            elif self._wake.wait(min(left, self._timeout_seconds)):
                self._wake.clear()

    def _explain(self, error: BaseException, field: str) -> LinkError:
        server = f"The dm_env_rpc server at {self._address}"
        if self._expired:
            return LinkError(
                f"{server} did not answer a {field} request within {self._timeout_seconds:g} s. "
                "If it is just slow, raise env.kwargs.timeout_seconds."
            )
        if not isinstance(error, grpc.RpcError):
            return LinkError(f"{server} ended the stream instead of answering a {field} request.")
        if error.code() == grpc.StatusCode.UNAVAILABLE and not self._answered:
            return LinkError(
                f"No dm_env_rpc server answers at {self._address}. Start one (raybow serve ENV --port "
                f"{self._address.port}), or check the host, the port and the TLS options in env.kwargs.\n"
                f"gRPC says: {error.details()}",
                unreachable=True,
            )
        return LinkError(f"{server} broke off a {field} request: {error.code().name}: {error.details()}")


def _open_channel(address: Address, options: Options) -> grpc.Channel:
    connect_ms = math.ceil(options.connect_seconds * 1000)
    arguments = [
        ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
        # Despite its name, this is the time that an attempt to connect may take.
        ("grpc.min_reconnect_backoff_ms", connect_ms),
        ("grpc.dns_ares_query_timeout", connect_ms),
        # A shared socket would pass its back-off on to an environment that is rebuilt after an outage.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", int(not address.is_local)),
        ("grpc.enable_retries", 0),
    ]
    target = f"dns:///{address}"  # Without a scheme, a host named `unix` would be taken for one.
    if not options.uses_tls:
        return grpc.insecure_channel(target, arguments)
    credentials = tls.client_credentials(options.tls_ca_file, options.tls_cert_file, options.tls_key_file)
    return grpc.secure_channel(target, credentials, arguments)

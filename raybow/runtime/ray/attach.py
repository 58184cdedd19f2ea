"""Connects to a running Ray cluster, or says quickly why that cannot be done."""

import functools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raybow.common.errors import UsageError
from raybow.common.utils.output import redirected
from raybow.runtime.ray.connection import connect, import_ray, messages_to
from raybow.runtime.ray.internals import Private

_ANSWER_SECONDS = 5
# HTTP/2's preface and an empty SETTINGS frame, which every gRPC server answers with its own (RFC 9113, 3.4).
_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_ADDRESS_HELP = "Give HOST:PORT as `ray start --head` printed it, or `auto` on a node of the cluster."


@contextmanager
def remote_ray(address: str, logs: Path) -> Iterator[None]:
    """Runs the block connected to the cluster at `address`."""
    import_ray()
    import ray

    logs.mkdir(parents=True, exist_ok=True)
    file = logs / "ray-driver.log"
    with messages_to(file):
        try:
            # Ray's C++ side writes to standard error until it has connected and opened a log of its own.
            with file.open("ab") as log, redirected(2, to=log.fileno()):
                _join(address)
            yield
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    from ray.exceptions import AuthenticationError

    if address == "auto":
        try:
            address = Private.FIND_ADDRESS.get()(address, None)
        except ConnectionError:
            raise UsageError(f"No Ray cluster runs on this machine. {_ADDRESS_HELP}") from None
    _check_answers(address)
    find_node = functools.partial(Private.FIND_NODE.get(), timeout_seconds=_ANSWER_SECONDS)
    with (
        Private.RETRIES.replaced(1),
        Private.FIND_NODE.replaced(find_node),
        Private.RESOLVE_LOCALHOST.replaced(lambda host: host),
    ):
        try:
            connect(address, import_path=[])  # Each node keeps its own import path.
        except AuthenticationError as error:
            raise UsageError(
                f"The Ray cluster at {address} wants a token that this process does not have. "
                "Copy ~/.ray/auth_token from its head, or set RAY_AUTH_TOKEN."
            ) from error
        except (ConnectionError, RuntimeError) as error:
            raise UsageError(_diagnosis(address, error)) from error


def _check_answers(address: str) -> None:
    """Ray itself waits 40 seconds for a port that is closed or silent, and has no option for less."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise UsageError(f"{address!r} is not the address of a Ray cluster. {_ADDRESS_HELP}")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            connection.sendall(_HELLO)
            frame_type = connection.recv(9)[3:4]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Nothing answers at {address} ({error}). {_ADDRESS_HELP}") from None
    if frame_type != b"\x04":
        raise UsageError(_not_a_head(address))


def _not_a_head(address: str) -> str:
    return f"What answers at {address} is not the head of a Ray cluster. {_ADDRESS_HELP}"


def _diagnosis(address: str, error: Exception) -> str:
    cause = str(error.__cause__ or error)
    if "No node info found" in cause:
        return (
            f"This machine is not a node of the Ray cluster at {address}. "
            f"Run raybow on one of its nodes, or join it first: ray start --address={address}"
        )
    if isinstance(error, ConnectionError):
        return _not_a_head(address)
    return f"Cannot use the Ray cluster at {address}: {cause}"  # Usually another version of Ray or Python.

"""Gives a run the Ray that it works on: the caller's, a cluster's, or a private one.

Importing this module does not import Ray.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raybow.runtime.ray.attach import remote_ray
from raybow.runtime.ray.local import kill_private_ray, private_ray

__all__ = ["is_cluster", "kill_private_ray", "ray_session"]


def is_cluster(address: str | None) -> bool:
    """Whether a run is to use several machines: it has an address, or the caller's Ray has more than one."""
    ray = sys.modules.get("ray")
    return address is not None or (
        ray is not None and ray.is_initialized() and sum(node["Alive"] for node in ray.nodes()) > 1
    )


@contextmanager
def ray_session(
    address: str | None,
    logs: Path,
    *,
    gpus: int | None = None,
    object_store_bytes: int,
    workers: int,
) -> Iterator[None]:
    """Runs the block with Ray initialised.

    If this process has initialised Ray already, that one is used and left running. Otherwise this connects
    to the cluster at `address`, or with no address starts a private Ray that ends with the block.
    Call nothing of Ray's after the block: most of its functions would start a new, default instance.

    Args:
        address: HOST:PORT of a cluster's head, `auto`, or None.
        logs: The folder for Ray's messages and, from a private Ray, the output of its workers.
        gpus: How many GPUs a private Ray declares; None detects them.
        object_store_bytes: Of a private Ray's object store, from 75 MiB. It takes memory as it fills.
        workers: How many actor processes the block will start.

    Raises:
        UsageError: The cluster at `address` cannot be used.
        RunError: A private Ray did not start.
    """
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        yield
    elif address is not None:
        with remote_ray(address, logs.absolute()):
            yield
    else:
        with private_ray(logs.absolute(), gpus=gpus, object_store_bytes=object_store_bytes, workers=workers):
            yield

"""Gives a run the Ray that it works on: the caller's, a cluster's, or a private one.

Importing this module does not import Ray.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from raybow.runtime.ray.attach import remote_ray
from raybow.runtime.ray.local import private_ray


def is_cluster(address: str | None) -> bool:
    """Whether a run is to use several machines: it has an address, or the caller's Ray has more than one."""
    ray = _running_ray()
    return address is not None or (ray is not None and sum(node["Alive"] for node in ray.nodes()) > 1)


def ray_session(address: str | None, logs: Path, **options: Any) -> AbstractContextManager[None]:
    """Runs a block with Ray initialised. Call nothing of Ray's after it: that would start a default instance.

    If this process has initialised Ray already, that one is used and left running. Otherwise this connects
    to the cluster at `address` (HOST:PORT or `auto`), or without one starts a `private_ray` with `options`.
    """
    if _running_ray():
        return nullcontext()
    return (
        private_ray(logs.absolute(), **options) if address is None else remote_ray(address, logs.absolute())
    )


def _running_ray() -> Any:
    ray = sys.modules.get("ray")
    return ray if ray is not None and ray.is_initialized() else None

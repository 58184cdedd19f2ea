"""Turns a run's stored policy into a network that can play."""

import copy
import hashlib
import weakref
from typing import TYPE_CHECKING, Literal

from raybow.common.tensorflow.startup import import_tensorflow
from raybow.common.utils.user_code import absolute_reference
from raybow.store.locations import Location, for_reading
from raybow.store.policies import StoredPolicy, read_policy

if TYPE_CHECKING:
    from raybow.common.networks.network import Network
    from raybow.common.policy import Policy

Which = Literal["best", "latest"]

# Each of a process's simulators may load the same opponent, which should be compiled only once.
_in_use: "weakref.WeakValueDictionary[bytes, Policy]" = weakref.WeakValueDictionary()


def load_policy(directory: Location, checkpoint: Which = "best", *, torso: str | None = None) -> "Policy":
    """Loads a run's policy, without Ray and without the environment. It runs on the CPU.

    Args:
        directory: The run directory.
        checkpoint: `best` is the version with the highest evaluation.
        torso: `file.py:name`, needed only for a torso whose layers have code of their own.
    """
    with for_reading(directory) as run:
        stored = read_policy(run, checkpoint)
    import_tensorflow()
    from raybow.common.policy import Policy

    if torso is not None:  # Its file may have changed.
        return Policy(build_network(stored, torso))
    digest = hashlib.sha256(stored.architecture.model_dump_json().encode())
    for array in stored.arrays.values():
        digest.update(array.tobytes())
    if (twin := _in_use.get(digest.digest())) is None:
        _in_use[digest.digest()] = policy = Policy(build_network(stored, None))
    else:
        (policy := copy.copy(twin)).reset()
    return policy


def build_network(stored: StoredPolicy, torso: str | None) -> "Network":
    architecture = stored.architecture
    if torso is not None:
        architecture = architecture.model_copy(
            update={"torso": absolute_reference(torso), "keras_torso": None}
        )
    elif architecture.custom_torso:  # Whatever the file says, a stored name is never imported.
        architecture = architecture.model_copy(update={"keras_torso": architecture.keras_torso or {}})
    import_tensorflow()
    from raybow.common.networks.cpu_network import CpuNetwork

    return CpuNetwork(architecture, stored.arrays)

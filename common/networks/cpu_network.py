"""A stored network, which gives the evaluator's values whatever devices its process has."""

from collections.abc import Callable
from typing import Any

from raybow.common.messages import Arrays
from raybow.common.networks.architecture import Architecture
from raybow.common.networks.network import Network
from raybow.common.tensorflow.calls import Traced, on_the_cpu


class CpuNetwork(Network):
    """Its variables and all that it traces stay on the CPU.

    A GPU multiplies float32 with three digits (TF32) unless that is turned off for the whole process,
    and the process may be a user's.
    """

    def __init__(self, architecture: Architecture, arrays: Arrays) -> None:
        with on_the_cpu():
            super().__init__(architecture)
            self.saver.from_arrays(None, arrays)

    def trace(self, function: Callable[..., Any], *signature: Any) -> Traced:
        with on_the_cpu():
            return super().trace(function, *signature)

"""A stored network, which gives the evaluator's values whatever devices its process has."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from raybow.common.messages import Arrays
from raybow.common.networks.architecture import Architecture
from raybow.common.networks.network import Network
from raybow.common.tensorflow.calls import Traced

_CPU = "/device:CPU:0"


class CpuNetwork(Network):
    """Its variables and all that it traces stay on the CPU.

    A GPU multiplies float32 with three digits (TF32) unless that is turned off for the whole process,
    and the process may be a user's.
    """

    def __init__(self, architecture: Architecture, arrays: Arrays) -> None:
        with tf.device(_CPU):
            super().__init__(architecture)
            self.saver.from_arrays(None, arrays)

    def trace(self, function: Callable[..., Any], *signature: Any) -> Traced:
        with tf.device(_CPU):
            return _TracedForCpu(function, *signature, jit=self.all_in_xla)


class _TracedForCpu(Traced):
    def __call__(self, *arguments: Any) -> list[tf.Tensor]:
        with tf.device(_CPU):
            return super().__call__(*arguments)

"""A running average of the online network, which is the policy that gets evaluated and stored."""

import numpy as np
import tensorflow as tf

from raybow.common.networks.network import Network
from raybow.common.saver import GlobalVariableSaver
from raybow.common.tensorflow.calls import Traced


class WeightAverage:
    """Evens out the jitter that a constant learning rate leaves in the values. Learning never sees it."""

    def __init__(self, online: Network, horizon_updates: int) -> None:
        self._horizon = horizon_updates
        self.variables = {name: tf.Variable(v, trainable=False) for name, v in online.variables.items()}
        self.saver = GlobalVariableSaver("average", self.variables)

        def move(rate: tf.Tensor) -> None:
            for name, average in self.variables.items():
                latest = online.variables[name]
                average.assign((1 - rate) * average + rate * latest if latest.dtype == tf.float32 else latest)

        self._move = Traced(
            online.fused(move), tf.TensorSpec([]), small=online.all_in_xla and not online.on_gpu
        )

    def follow(self, new_updates: int, all_updates: int) -> None:
        # A young run looks back over a tenth of its updates at most, or the first weights would linger.
        self._move(np.float32(new_updates / max(new_updates, min(self._horizon, all_updates / 10), 1)))

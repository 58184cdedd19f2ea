"""The priorities that an actor gives its own items, as in Horgan et al. (2018)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.item_kinds import ItemKind
from raybow.common.items import Chunk
from raybow.common.networks.network import Network
from raybow.common.tensorflow.calls import Traced
from raybow.learner.objectives import OBJECTIVES, signature
from raybow.learner.rainbow import Rainbow


def priority_function(network: Network, kind: ItemKind) -> Callable[[Chunk], np.ndarray]:
    """An actor has one network, which serves as both the online and the target network."""

    def priorities(items: Any, weights: tf.Tensor) -> tf.Tensor:
        objective, apply, rainbow = (
            OBJECTIVES[kind.batch],
            network.with_noise(None),
            Rainbow(network, network, False),
        )
        return objective.loss(rainbow, apply, items, weights, objective.target_pass(apply, items)).priorities

    compiled = Traced(priorities, signature(kind, network, None), tf.TensorSpec([None]))

    def of_chunk(chunk: Chunk) -> np.ndarray:
        chunk = chunk._replace(frames=network.packing.pack_padded(chunk.frames, chunk.frame_count))
        return compiled(kind.batch.of(chunk.spelt_out(kind.spec)), np.ones(chunk.size, np.float32))[0].numpy()

    return of_chunk

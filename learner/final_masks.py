"""Fills in the masks that the replay lacks, so that a target never takes the value of just any action.

An episode that a time limit ends may give no mask for its final observation. The replay then holds a mask of
zeros. The values of illegal actions are never trained, and the highest of them would bias the target upward.
"""

import tensorflow as tf

from raybow.common.networks.network import Network, Outputs
from raybow.common.transitions import Transitions

_CANDIDATES = 64


def next_masks(
    network: Network, x: Transitions, outputs_tm1: Outputs, outputs_t: Outputs
) -> tf.Tensor | None:
    """The masks of `x.s_t`. An empty one becomes that of the batch's most similar state.

    States are compared by the last hidden layer. The head is linear in that layer, so the target is then
    close to a value that is being trained.
    """
    mask_tm1, mask_t = network.mask_of(x.s_tm1), network.mask_of(x.s_t)
    if mask_tm1 is None or mask_t is None:
        return None
    features_tm1, features_t = outputs_tm1.features, outputs_t.features
    stride = tf.maximum(1, tf.shape(mask_tm1)[0] // _CANDIDATES)
    masks, candidates = mask_tm1[::stride], features_tm1[::stride]
    # The squared distance, less a term that is the same for all candidates.
    distances = tf.reduce_sum(candidates**2, axis=1) - 2 * tf.matmul(features_t, candidates, transpose_b=True)
    nearest = tf.argmin(tf.where(tf.reduce_any(masks, axis=1), distances, distances.dtype.max), axis=1)
    filled = tf.where(tf.reduce_any(mask_t, axis=1, keepdims=True), mask_t, tf.gather(masks, nearest))
    return tf.ensure_shape(filled, mask_t.shape)

"""Fills in the masks that the replay lacks, so that a target never takes the value of just any action.

An episode that a time limit ends may give no mask for its final observation. The replay then holds a mask of
zeros. The values of illegal actions are never trained, and the highest of them would bias the target upward.
"""

import tensorflow as tf

_CANDIDATES = 64


def with_unknown_masks_filled(
    mask_t: tf.Tensor, features_t: tf.Tensor, mask_tm1: tf.Tensor, features_tm1: tf.Tensor
) -> tf.Tensor:
    """An empty row of `mask_t` gets the mask of the batch's most similar state, by the last hidden layer.

    The head is linear in that layer, so the target is then close to a value that is being trained.
    """
    stride = tf.maximum(1, tf.shape(mask_tm1)[0] // _CANDIDATES)
    masks, candidates = mask_tm1[::stride], features_tm1[::stride]
    # The squared distance, less a term that is the same for all candidates.
    distances = tf.reduce_sum(candidates**2, axis=1) - 2 * tf.matmul(features_t, candidates, transpose_b=True)
    nearest = tf.argmin(tf.where(tf.reduce_any(masks, axis=1), distances, distances.dtype.max), axis=1)
    return tf.where(tf.reduce_any(mask_t, axis=1, keepdims=True), mask_t, tf.gather(masks, nearest))

"""The loss that makes a guide's actions the greedy ones, before the values can tell."""

import numpy as np
import tensorflow as tf

from raybow.common.specs.actions import Actions

# In the head's units, for the whole action. It is about the lead that the guide's action is given.
_TEMPERATURE = 0.2
_WEIGHT = 0.1


def imitation_loss(space: Actions, values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """`[B]`: the cross-entropy of the actions under a softmax of `values [B, space.count]`, by the part.

    This is the regulariser of conservative Q-learning (Kumar et al., 2020). Without it, the actions that a
    guide never plays keep whatever values they had, and win.
    """
    sizes = [space.count] if space.is_table else space.sizes
    starts, parts = np.cumsum([0, *sizes[:-1]]), np.repeat(range(len(sizes)), sizes)
    # The best value of every part is the row's highest.
    logits = (values - tf.reduce_max(values, axis=1, keepdims=True)) * (len(sizes) / _TEMPERATURE)
    totals = tf.math.unsorted_segment_sum(tf.transpose(tf.exp(logits)), parts, len(sizes))
    played = tf.gather(logits, tf.reshape(actions, [-1, len(sizes)]) + starts, batch_dims=1)
    return _WEIGHT * (tf.reduce_mean(tf.math.log(totals + 1e-30), axis=0) - tf.reduce_mean(played, axis=1))

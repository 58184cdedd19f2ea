"""Keeps masked actions from being chosen. The actions are on the last axis of every tensor."""

import tensorflow as tf

_LARGEST_VALUE = 1e30


def illegality(mask: tf.Tensor) -> tf.Tensor:
    """1 for an illegal action, else 0. An empty mask, as of an episode that is over, rules out nothing."""
    legal = tf.cast(mask, tf.float32)
    return tf.reduce_max(legal, axis=-1, keepdims=True) - legal


def best(values: tf.Tensor, illegal: tf.Tensor | None) -> tf.Tensor:
    """The index of the highest legal value. It is a legal one even where values are NaN or infinite."""
    if illegal is not None:
        finite = tf.clip_by_value(
            tf.where(tf.math.is_nan(values), 0.0, values), -_LARGEST_VALUE, _LARGEST_VALUE
        )
        values = finite - 4 * _LARGEST_VALUE * illegal
    return tf.argmax(values, axis=-1, output_type=tf.int32)


def lowered(values: tf.Tensor, illegal: tf.Tensor | None, margin: tf.Tensor | float = 1.0) -> tf.Tensor:
    """Puts the values of illegal actions below all others, and leaves the others exactly as they are."""
    if illegal is None:
        return values
    spread = tf.reduce_max(values, axis=-1, keepdims=True) - tf.reduce_min(values, axis=-1, keepdims=True)
    # A margin that is tiny beside the values would be lost to rounding.
    rounding = 1e-3 * tf.reduce_max(tf.abs(values), axis=-1, keepdims=True)
    return values - illegal * tf.stop_gradient(spread + margin + rounding)

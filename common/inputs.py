"""Turns one observation entry into floats of about unit size."""

import math

import numpy as np
import tensorflow as tf

from raybow.common.architecture import as_image
from raybow.common.specs import Entry

_MOST_CATEGORIES_OF_A_SCALAR = 10_000
_MOST_CATEGORIES_OF_AN_ELEMENT = 32
_MOST_DEVIATIONS = 10.0


class Input:
    """Maps `[B, stack, *entry.shape]` to `[B, features]`, or for an image to `[B, height, width, channels]`.

    Flags and pixels have a known range. Other numbers are standardised by a running mean and variance, per
    element or per channel. Integers with few values are one-hot as well, since their order may mean nothing.
    """

    def __init__(self, entry: Entry, frame_stack: int, *, spatial: bool) -> None:
        self._entry = entry
        self._image = as_image(entry) if spatial else None
        self._width = frame_stack * entry.size
        if self._image:
            self._width //= math.prod(entry.shape[axis] for axis in self._image.axes)
        self._range = _known_range(entry)
        self._categories = 0 if self._image or self._range else _categories(entry)
        self.shape: tuple[int, ...] = (
            (*self._image.size, self._width) if self._image else (self._width * (1 + self._categories),)
        )
        self.variables: dict[str, tf.Variable] = {}
        if not self._range:
            starts = {"mean": np.zeros(self._width), "variance": np.ones(self._width), "batches": 0.0}
            self.variables = {
                name: tf.Variable(np.asarray(start, np.float32), trainable=False)
                for name, start in starts.items()
            }

    def __call__(self, frames: tf.Tensor) -> tf.Tensor:
        x = self._arrange(tf.cast(frames, tf.float32))  # Floats are transposed three times as fast as bytes.
        if not self._range:
            mean, variance = self.variables["mean"], self.variables["variance"]
            # The floor keeps the rounding error of a constant from being blown up.
            x = (x - mean) * tf.math.rsqrt(variance + tf.square(1e-5 * mean) + 1e-30)
            x = tf.clip_by_value(x, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        elif self._range != 1:
            x *= 1 / self._range
        if self._categories and self._entry.bounds:
            numbers = self._arrange(tf.cast(frames, tf.int64)) - self._entry.bounds[0]
            one_hot = tf.one_hot(numbers, self._categories)
            x = tf.concat([x, tf.reshape(one_hot, [-1, self._width * self._categories])], axis=1)
        if self._image and self._image.pooling != (1, 1):
            x = tf.nn.avg_pool2d(x, self._image.pooling, self._image.pooling, "VALID")
        return x

    def adapt(self, frames: tf.Tensor) -> None:
        """Moves the running mean and variance toward those of a batch, ever more slowly."""
        if self._range:
            return
        x = tf.reshape(tf.cast(self._arrange(frames), tf.float32), [-1, self._width])
        mean, variance = self.variables["mean"], self.variables["variance"]
        rate = tf.maximum(1 / self.variables["batches"].assign_add(1), 1e-3)
        shifts, spread = tf.nn.moments(x - x[0], axes=[0])
        shift = x[0] + shifts - mean
        variance.assign((1 - rate) * variance + rate * spread + tf.square(tf.sqrt(rate * (1 - rate)) * shift))
        mean.assign_add(rate * shift)

    def _arrange(self, frames: tf.Tensor) -> tf.Tensor:
        if not self._image:
            return tf.reshape(frames, [-1, self._width])
        spatial = [axis + 2 for axis in self._image.axes]
        channels = [axis for axis in range(1, frames.shape.rank) if axis not in spatial]
        size = [frames.shape[axis] for axis in spatial]
        return tf.reshape(tf.transpose(frames, [0, *spatial, *channels]), [-1, *size, self._width])


def _known_range(entry: Entry) -> int | None:
    if entry.dtype == "bool" or entry.bounds == (0, 1):
        return 1
    if entry.dtype == "uint8" and entry.bounds in (None, (0, 255)) and as_image(entry):
        return 255
    return None


def _categories(entry: Entry) -> int:
    if entry.bounds is None:
        return 0
    count = entry.bounds[1] - entry.bounds[0] + 1
    few = entry.size == 1 or count <= _MOST_CATEGORIES_OF_AN_ELEMENT
    return count if few and count * entry.size <= _MOST_CATEGORIES_OF_A_SCALAR else 0

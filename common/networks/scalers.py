"""The ways in which the numbers of an observation are brought to about unit size."""

import functools
from typing import Protocol

import numpy as np
import tensorflow as tf

from raybow.common.networks import moments
from raybow.common.tensorflow.calls import Traced


class Scaler(Protocol):
    variables: dict[str, tf.Variable]
    dtype: str  # in which it takes its input

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """From `[..., width]` to float32 of the same shape."""

    def rows_wanted(self, rows: int) -> int:
        """How many of the available `rows` `adapt` needs."""

    def adapt(self, sample: np.ndarray) -> None:
        """Learns from `[rows, width]`."""

    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of the values that it expects."""


class Fixed:
    """For a known range that starts at 0."""

    dtype = "float32"

    def __init__(self, highest: int) -> None:
        self._highest = highest
        self.variables: dict[str, tf.Variable] = {}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x if self._highest == 1 else x * (1 / self._highest)

    def rows_wanted(self, rows: int) -> int:
        return 0

    def adapt(self, sample: np.ndarray) -> None:
        pass

    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._highest / 2), np.array(self._highest / 4)


class Levels(Fixed):
    """For a large image of bytes, which may be a picture or a board of small codes.

    A picture is divided by 255. A board's codes, up to the highest rounded up to 1, 3, 7 or 15, are spread
    over 0..3. Codes far above the others, as for walls, do not count for that, and land just beyond.
    """

    _GAP = 16

    def __init__(self) -> None:
        super().__init__(255)
        self._seen = tf.Variable(np.zeros(256), trainable=False)
        self._top = tf.Variable(np.float64(255), trainable=False)
        self.variables = {"seen": self._seen, "top": self._top}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        top = tf.cast(self._top, tf.float32)
        height = tf.where(top < 16, 3.0, 1.0)
        return tf.minimum(x * (height / top), height + x * (1 / 255))

    def rows_wanted(self, rows: int) -> int:
        return 2**16

    def adapt(self, sample: np.ndarray) -> None:
        before = self._seen.numpy() > 0
        seen = before | (np.bincount(sample.ravel(), minlength=256) > 0)
        levels = 1 + np.flatnonzero(seen[1:])
        if levels.size and (seen != before).any():
            highest = levels[:-1].min(where=levels[1:] > self._GAP * levels[:-1], initial=levels[-1])
            self._seen.assign(seen.astype(float))
            self._top.assign(2.0 ** int(highest).bit_length() - 1)


class Standardiser:
    """By a running mean and deviation that leave sentinels out. Far values keep their order, on a log scale.

    Its variables are float64, so they keep a large offset's digits, and the averaged policy copies them.
    """

    _LINEAR_DEVIATIONS, _MOST_DEVIATIONS = 5.0, 1e30

    def __init__(self, width: int, dtype: str, least_deviation: float = 0.0) -> None:
        self.dtype, self._width, self._least_deviation = dtype, width, least_deviation
        start = moments.Moments(np.zeros(width), np.ones(width), np.zeros(width))
        self._moments = tf.Variable(np.stack(start), trainable=False)
        self.variables = {"moments": self._moments}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        mean, scale = (tf.cast(each, self.dtype) for each in self._mean_and_scale())
        x = tf.cast(
            tf.clip_by_value((x - mean) / scale, -self._MOST_DEVIATIONS, self._MOST_DEVIATIONS), "float32"
        )
        linear = tf.clip_by_value(x, -self._LINEAR_DEVIATIONS, self._LINEAR_DEVIATIONS)
        # The second logarithm keeps the largest sentinel within about 20.
        return linear + tf.sign(x) * 6 * tf.math.log(1 + tf.math.log(1 + tf.abs(x - linear)) / 6)

    def rows_wanted(self, rows: int) -> int:
        return max(256, 2**16 // self._width)

    def adapt(self, sample: np.ndarray) -> None:
        self._moments.assign(np.stack(moments.updated(moments.Moments(*self._moments.numpy()), sample)))

    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        mean, scale = self._mean_and_scale()
        return mean.numpy(), scale.numpy()

    def _mean_and_scale(self) -> tuple[tf.Tensor, tf.Tensor]:
        mean, deviation, _ = tf.unstack(self._moments)
        # The rounding error of a constant must not be blown up.
        varies = deviation > 4 * float(np.finfo(self.dtype).eps) * tf.abs(mean) + 1e-30
        scale = tf.where(varies, deviation, tf.maximum(tf.abs(mean), 1))
        return mean, tf.maximum(scale, self._least_deviation)


class FirstStandardiser:
    """Of `network.revision` 1: by the plain running mean and variance, and clipped at ten deviations."""

    dtype = "float32"

    def __init__(self, width: int) -> None:
        self._width = width
        starts = {"mean": np.zeros(width), "variance": np.ones(width), "batches": np.zeros(())}
        self.variables = {
            name: tf.Variable(x.astype(np.float32), trainable=False) for name, x in starts.items()
        }

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        mean, variance = self.variables["mean"], self.variables["variance"]
        x = (x - mean) * tf.math.rsqrt(variance + tf.square(1e-5 * mean) + 1e-30)
        return tf.clip_by_value(x, -10.0, 10.0)

    def rows_wanted(self, rows: int) -> int:
        return rows

    def adapt(self, sample: np.ndarray) -> None:
        self._adapt(sample.astype(np.float32))

    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        return self.variables["mean"].numpy(), np.sqrt(self.variables["variance"].numpy())

    @functools.cached_property
    def _adapt(self) -> Traced:
        def adapt(x: tf.Tensor) -> None:
            mean, variance = self.variables["mean"], self.variables["variance"]
            rate = tf.maximum(1 / self.variables["batches"].assign_add(1), 1e-3)
            shifts, spread = tf.nn.moments(x - x[0], axes=[0])
            shift = x[0] + shifts - mean
            between = tf.square(tf.sqrt(rate * (1 - rate)) * shift)
            variance.assign((1 - rate) * variance + rate * spread + between)
            mean.assign_add(rate * shift)

        return Traced(adapt, tf.TensorSpec([None, self._width]))

"""Turns one observation entry into floats of about unit size."""

import math

import numpy as np
import tensorflow as tf

from raybow.common.networks.architecture import as_image, natural_torso
from raybow.common.networks.scalers import FirstStandardiser, Fixed, Levels, Scaler, Standardiser
from raybow.common.specs.env_spec import Entry

_LEAST_IMAGES_TO_ADAPT_TO = 8
_SLOPE_BEYOND = 0.05
_NOTHING_SEEN = [[1e300], [-1e300]]
_USUAL_DEVIATIONS = [[-4.0], [4.0]]


class Input:
    """Maps `[B, stack, *entry.shape]` to `[B, features]`, or for an image to `[B, height, width, channels]`.

    Numbers are scaled per element, or in an image per channel. Integers of so many `categories` are one-hot
    as well, since their order may mean nothing.
    """

    def __init__(
        self,
        entry: Entry,
        frame_stack: int,
        *,
        spatial: bool,
        revision: int,
        categories: int,
        held: bool = False,
    ) -> None:
        """If `held`, values beyond the range seen keep their order, but stay close to its ends."""
        self._entry, self._revision, self._held = entry, revision, held
        self._image = as_image(entry) if spatial else None
        self._axes = list(range(2 + len(entry.shape)))  # in the order that puts the channels last
        self._grid: list[int] = []
        if self._image:
            spatial_axes = [axis + 2 for axis in self._image.axes]
            self._axes = [0, *spatial_axes, *(axis for axis in self._axes[1:] if axis not in spatial_axes)]
            self._grid = [entry.shape[axis] for axis in self._image.axes]
        self._width = frame_stack * entry.size // math.prod(self._grid)
        self.scaler = self._choose_scaler()
        self.variables = dict(self.scaler.variables)
        if revision > 3 and isinstance(self.scaler, Standardiser) and not self._image:
            self.variables["range"] = tf.Variable(np.tile(_NOTHING_SEEN, self._width), trainable=False)
        self._categories = 0 if isinstance(self.scaler, Fixed) else categories
        self.shape = (*(self._image.size if self._image else ()), self._width * (1 + self._categories))

    def __call__(self, frames: tf.Tensor) -> tf.Tensor:
        # Floats are transposed three times as fast as bytes.
        x = self.scaler(self._arrange(tf.cast(frames, self.scaler.dtype)))
        if self._held and "range" in self.variables:
            ends = tf.cast(tf.clip_by_value(self.variables["range"], -1e30, 1e30), self.scaler.dtype)
            low, high = tf.unstack(self.scaler(ends))
            within = tf.minimum(tf.maximum(x, tf.minimum(low, high)), tf.maximum(low, high))
            x = within + _SLOPE_BEYOND * (x - within)
        if self._categories and self._entry.bounds:
            numbers = self._arrange(tf.cast(frames, tf.int64)) - self._entry.bounds[0]
            one_hot = tf.one_hot(numbers, self._categories)
            x = tf.concat(
                [x, tf.reshape(one_hot, [-1, *self._grid, self._width * self._categories])], axis=-1
            )
        if self._image and (strides := self._image.pooling) != (1, 1):
            # The windows overlap by the rows and columns that the last one would otherwise not reach.
            rests = [
                side % stride * (self._revision > 1) for side, stride in zip(self._grid, strides, strict=True)
            ]
            x = tf.nn.avg_pool2d(x, np.add(strides, rests).tolist(), strides, "VALID")
        return x

    def stacks_wanted(self, stacks: int) -> int:
        """How many of the available `stacks` `adapt` needs."""
        cells = math.prod(self._grid)
        rows = self.scaler.rows_wanted(stacks * cells)
        return rows and max(rows // cells, _LEAST_IMAGES_TO_ADAPT_TO)

    def adapt(self, frames: np.ndarray) -> None:
        """Lets the scaler learn from a random batch."""
        if len(frames):
            self.scaler.adapt(sample := frames.transpose(self._axes).reshape(-1, self._width))
            if "range" in self.variables:
                low, high = before = self.variables["range"].numpy()
                now = np.stack([np.minimum(low, sample.min(axis=0)), np.maximum(high, sample.max(axis=0))])
                if (now != before).any():
                    self.variables["range"].assign(now)

    def range_seen(self) -> np.ndarray:
        """`[2, stack * entry.size]`: the lowest and the highest value, or else an estimate of those."""
        if "range" in self.variables:
            return self.variables["range"].numpy()
        mean, deviation = self.typical()
        return mean + deviation * _USUAL_DEVIATIONS

    def typical(self) -> np.ndarray:
        """`[2, stack * entry.size]`: the mean and the deviation seen. An image's are over all channels."""
        moments = np.reshape(self.scaler.typical(), (2, -1))
        moments = moments.mean(axis=1, keepdims=True) if self._image else moments
        return np.broadcast_to(moments, (2, self._width * math.prod(self._grid)))

    def _arrange(self, frames: tf.Tensor) -> tf.Tensor:
        return tf.reshape(
            tf.transpose(frames, self._axes) if self._image else frames, [-1, *self._grid, self._width]
        )

    def _choose_scaler(self) -> Scaler:
        entry = self._entry
        if entry.dtype == "bool" or (entry.bounds == (0, 1) and not entry.is_float):
            return Fixed(1)
        any_bytes = entry.dtype == "uint8" and entry.bounds in (None, (0, 255))
        if self._revision == 1:
            return Fixed(255) if any_bytes and as_image(entry) else FirstStandardiser(self._width)
        if any_bytes and natural_torso(entry) == "nature":
            return Levels()
        if self._image and not entry.is_float:
            # A board is mostly empty. By its own tiny deviation, all of its codes would lie far out.
            return Standardiser(self._width, "float32", least_deviation=1.0)
        return Standardiser(self._width, "float32" if np.can_cast(entry.dtype, "float32") else "float64")

"""A categorical head for the mean return, with atoms that crowd where the targets are."""

import numpy as np
import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.heads.categorical import CategoricalHead

_PACE = 1 / 300  # of an update
_LEAST_SCALE = 1e-3  # of the bounds' width
_LEAST_ERROR = 0.05  # of the scale
_SCALE_IN_ERRORS, _NOISE_IN_DEVIATIONS = 2.0, 1.7
_ERROR_IN_GAPS = 0.5  # at least, of the mean gap that the targets bear out
_SMOOTHING = 0.35  # of the scale
_JITTER = 0.2  # of a typical error


class HLGaussHead(CategoricalHead):
    """A target is one number, which a narrow Gaussian spreads over the atoms (Farebrother et al., 2024).

    So the distribution is as wide as the luck of a few steps, and not as that of the whole future. The wider
    it is, the farther a little jitter in the logits moves its mean. Without the Gaussian, nearby returns
    would share no atoms, and values would be learnt more slowly.

    Atoms are evenly spaced within about `scale` of the `centre`, and logarithmically out to the bounds.
    Neither an offset that all returns share nor a few extreme ones then cost precision.
    """

    def __init__(self, atoms: int) -> None:
        super().__init__(atoms)
        self._crowding = tf.Variable([0.0, 0.0, 0.0], trainable=False)
        """The centre, the scale, and a typical error."""
        self.variables["crowding"] = self._crowding

    def support(self) -> tf.Tensor:
        centre, scale = self._centre_and_scale()
        low, high = tf.unstack(self._warped(self.bounds))
        return centre + scale * tf.sinh(low + (high - low) * np.linspace(0, 1, self.size, dtype=np.float32))

    def position(self, returns: tf.Tensor) -> tf.Tensor:
        """As an atom's index, which is linear in the return between two atoms. So their mix has its mean."""
        low, high = tf.unstack(self._warped(self.bounds))
        roughly = (self._warped(returns) - low) / (high - low) * (self.size - 1)
        below, support = tf.floor(tf.clip_by_value(roughly, 0, self.size - 2)), self.support()
        lower, upper = (tf.gather(support, tf.cast(below, tf.int32) + step) for step in (0, 1))
        return below + tf.math.divide_no_nan(returns - lower, upper - lower)

    def smoothing(self, returns: tf.Tensor) -> tf.Tensor:
        """The deviation of the Gaussian around each return. It grows as the atoms thin out."""
        centre, scale = self._centre_and_scale()
        return _SMOOTHING * tf.sqrt(scale**2 + (returns - centre) ** 2)

    def jitter(self) -> tf.Tensor:
        return _JITTER * self._typical_error()

    def passed_on(self, distribution: Distribution) -> Distribution:
        mean = distribution.mean[:, None]
        return Distribution(mean, tf.ones_like(mean))

    def noise(self, outputs: tf.Tensor) -> tf.Tensor:
        own = self.distribution(outputs)
        deviation = own._replace(returns=tf.abs(own.returns - own.mean[:, None])).mean
        return _NOISE_IN_DEVIATIONS * deviation + 0.1 * self._typical_error()

    def centre(self) -> tf.Tensor:
        return self._centre_and_scale()[0]

    def unit(self) -> tf.Tensor:
        return self._centre_and_scale()[1] / 4

    def score_worth(self, growth: tf.Tensor) -> tf.Tensor:
        """It has a floor. While all values drift it would fall, and the scores would then never learn."""
        return self._typical_error() * (0.6 + 0.15 * growth)

    def follow(
        self, targets: Distribution, outputs: tf.Tensor, shift: tf.Tensor | None, weights: tf.Tensor
    ) -> None:
        def mean(x: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(x * weights) / (tf.reduce_sum(weights) + 1e-30)

        # By logarithms and roots, a few far targets count for little.
        (centre, scale), aims, values = self._centre_and_scale(), targets.mean, self.means(outputs)
        spread, error = (mean(tf.sqrt(tf.abs(aims - x))) ** 2 for x in (centre, values))
        if shift is not None:
            # Scores count in errors. Where nothing is left to learn, a wide gap would need ever larger ones.
            gaps = tf.minimum(tf.abs(aims + shift - values), tf.abs(shift))
            error = tf.maximum(error, _ERROR_IN_GAPS * mean(gaps))
        now = tf.stack([centre, scale, self._typical_error()])
        seen = tf.stack(
            [centre + scale * mean(self._warped(aims)), 1.5 * spread + _SCALE_IN_ERRORS * error, error]
        )
        self._crowding.assign(now + _PACE * (seen - now))

    def _typical_error(self) -> tf.Tensor:
        scale = self._centre_and_scale()[1]
        return tf.clip_by_value(self._crowding[2], _LEAST_ERROR * scale, scale)

    def _centre_and_scale(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Before the first update, they follow from the bounds."""
        (low, high), (centre, scale, _) = tf.unstack(self.bounds), tf.unstack(self._crowding)
        new = tf.cast(scale <= 0, tf.float32)
        centre, scale = centre + new * (low + high) / 2, scale + new * (high - low) / 4
        width = high - low
        return tf.clip_by_value(centre, low, high), tf.clip_by_value(scale, _LEAST_SCALE * width, width)

    def _warped(self, returns: tf.Tensor) -> tf.Tensor:
        centre, scale = self._centre_and_scale()
        return tf.asinh((returns - centre) / scale)

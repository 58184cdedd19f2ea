"""The loss of the HL-Gauss head (Farebrother et al., 2024)."""

import numpy as np
import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.heads.hl_gauss import HLGaussHead
from raybow.learner.losses.categorical import divergence
from raybow.learner.projection import project_distribution

_REACH = 2.5  # of a Gaussian, in deviations


def hl_gauss_loss(head: HLGaussHead, logits: tf.Tensor, targets: Distribution) -> tuple[tf.Tensor, tf.Tensor]:
    """A target is a mix of the Gaussians around its two nearest atoms, and has exactly the target's mean."""
    indices = np.arange(head.size, dtype=np.float32)
    positions = tf.clip_by_value(head.position(targets.mean), 0, head.size - 1)
    shares = tf.nn.relu(1 - tf.abs(positions[:, None] - indices))
    losses = divergence(tf.stop_gradient(shares @ _gaussians(head, indices)), logits)
    return losses, tf.abs(targets.mean - head.means(logits)) / head.noise(logits)


def _gaussians(head: HLGaussHead, indices: np.ndarray) -> tf.Tensor:
    """`[atoms, atoms]`, projected onto the indices, which unlike the atoms' returns are evenly spaced.

    Near a bound they are narrower, since cutting one off would move its mean.
    """
    atoms, (low, high) = head.support(), tf.unstack(head.bounds)
    deviations = tf.minimum(head.smoothing(atoms), tf.minimum(atoms - low, high - atoms) / _REACH)
    points = np.linspace(-_REACH, _REACH, head.size, dtype=np.float32)
    masses = np.exp(-(points**2) / 2)
    positions = head.position(atoms[:, None] + deviations[:, None] * points)
    return project_distribution(positions, np.tile(masses / masses.sum(), (head.size, 1)), indices)

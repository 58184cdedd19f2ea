"""The loss of the two-hot head."""

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.heads.twohot import TwoHotHead
from raybow.learner.losses.categorical import divergence
from raybow.learner.projection import project_distribution


def two_hot_loss(head: TwoHotHead, logits: tf.Tensor, targets: Distribution) -> tuple[tf.Tensor, tf.Tensor]:
    """The projection is onto the atoms' indices, which unlike their returns are evenly spaced."""
    positions = tf.broadcast_to(head.position(targets.mean)[:, None], tf.shape(logits))
    masses = tf.broadcast_to(tf.one_hot(0, head.size), tf.shape(logits))
    losses = divergence(project_distribution(positions, masses, tf.range(head.size)), logits)
    return losses, tf.abs(targets.mean - head.means(logits)) / head.noise(logits)

"""The loss of the categorical head."""

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.heads.categorical import CategoricalHead
from raybow.learner.projection import project_distribution


def categorical_loss(
    head: CategoricalHead, logits: tf.Tensor, targets: Distribution
) -> tuple[tf.Tensor, tf.Tensor]:
    """Equation 4 of Hessel et al. (2018): the KL divergence from the projected target, also as priority."""
    losses = divergence(project_distribution(targets.returns, targets.probabilities, head.support()), logits)
    return losses, tf.maximum(losses, 0)


def divergence(projected: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    log_ratio = tf.math.log(projected + 1e-12) - tf.nn.log_softmax(logits)
    return tf.reduce_sum(projected * log_ratio, axis=1)

"""What is added to Rainbow's loss in some runs. Each term takes the losses and priorities `[B]` so far."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.network import Network, Outputs
from raybow.common.networks.readouts.base import Return
from raybow.common.transitions import Transitions
from raybow.learner.losses.scalar import huber

# In the head's units, for the whole action. It is about the lead that the guide's action is given.
_IMITATION_TEMPERATURE = 0.2
_IMITATION_WEIGHT = 0.1


class Fit(NamedTuple):
    """What Rainbow's loss has computed for a batch."""

    online: Network
    x: Transitions
    online_tm1: Outputs
    z_tm1: Return  # for the actions that were taken
    targets: Distribution  # of the head


Term = Callable[[Fit, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def further_terms(fit: Fit) -> list[Term]:
    applies = {shift_error: fit.z_tm1.shift is not None, imitation: tf.is_tensor(fit.x.guided)}
    return [term for term in applies if applies[term]]


def shift_error(fit: Fit, losses: tf.Tensor, priorities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For an action of many parts: how far the whole mean is off. Only the parts' shift learns from it."""
    head, (outputs, shift), rest = fit.online.head, fit.z_tm1, fit.targets
    aim = shift + tf.reduce_sum(rest.returns * rest.probabilities, axis=1) - head.means(outputs)
    error = tf.abs(tf.stop_gradient(aim) - shift) / head.unit()
    return losses + huber(error), error


def imitation(fit: Fit, losses: tf.Tensor, priorities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The cross-entropy of a guide's actions under a softmax of the values, part by part.

    This is the regulariser of conservative Q-learning (Kumar et al., 2020). Without it, the actions that a
    guide never plays keep whatever values they had, and win.
    """
    online, x, space = fit.online, fit.x, fit.online.architecture.spec.actions
    values = online.readout.choose(fit.online_tm1.head, online.mask_of(x.s_tm1), x.a_tm1).legal_values
    values /= online.head.unit()
    sizes = [space.count] if space.is_table else space.sizes
    starts, parts = np.cumsum([0, *sizes[:-1]]), np.repeat(range(len(sizes)), sizes)
    # The best value of every part is the row's highest.
    logits = (values - tf.reduce_max(values, axis=1, keepdims=True)) * (len(sizes) / _IMITATION_TEMPERATURE)
    totals = tf.math.unsorted_segment_sum(tf.transpose(tf.exp(logits)), parts, len(sizes))
    played = tf.gather(logits, tf.reshape(x.a_tm1, [-1, len(sizes)]) + starts, batch_dims=1)
    cross_entropy = tf.reduce_mean(tf.math.log(totals + 1e-30), axis=0) - tf.reduce_mean(played, axis=1)
    return losses + _IMITATION_WEIGHT * tf.sign(x.guided) * cross_entropy, priorities

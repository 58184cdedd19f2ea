"""Rainbow's loss (Hessel et al., 2018) for n-step transitions, as a function of the networks' outputs."""

from typing import NamedTuple

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution, Head
from raybow.common.networks.network import Network, Outputs
from raybow.common.transitions import Transitions
from raybow.learner.final_masks import with_unknown_masks_filled
from raybow.learner.losses import LOSSES
from raybow.learner.losses.imitation import imitation_loss
from raybow.learner.losses.scalar import huber

# Added to every priority, so that a transition that was fitted once is still seen again.
_PRIORITY_FLOOR = 1e-3


class Loss(NamedTuple):
    mean: tf.Tensor
    priorities: tf.Tensor  # one for each item
    targets: Distribution  # of the head, one for each transition
    weights: tf.Tensor  # of each transition in the mean
    shift: tf.Tensor | None = None  # what the readout adds to the head's return


class Rainbow(NamedTuple):
    online: Network
    target: Network
    double: bool
    cut_returns: bool = False

    def loss(
        self, x: Transitions, weights: tf.Tensor, online_tm1: Outputs, online_t: Outputs, target_t: tf.Tensor
    ) -> Loss:
        """Of the observations in `x`, it reads only the masks."""
        online, target = self.online, self.target
        mask_tm1, mask_t = online.mask_of(x.s_tm1), online.mask_of(x.s_t)
        if mask_t is not None:
            mask_t = with_unknown_masks_filled(mask_t, online_t.features, mask_tm1, online_tm1.features)
        if self.double:  # The online network picks the next action, and the target network values it.
            a_t = online.readout.choose(online_t.head, mask_t).actions
            z_t = target.readout.expected(target_t, mask_t, a_t).distribution(target.head)
        else:
            z_t = target.readout.choose(target_t, mask_t).expected.distribution(target.head)
        targets = z_t._replace(returns=x.r_t[:, None] + x.discount_t[:, None] * z_t.returns)

        outputs, shift = online.readout.expected(online_tm1.head, mask_tm1, x.a_tm1)
        if shift is not None:  # The head learns what the shift leaves of the return.
            targets = targets._replace(returns=targets.returns - tf.stop_gradient(shift)[:, None])
        losses, priorities = LOSSES[online.architecture.head](online.head, outputs, targets)
        if shift is not None:
            priorities = _error_of_the_shift(online.head, outputs, shift, targets)
            losses += huber(priorities)
        if tf.is_tensor(x.guided):
            values = online.readout.choose(online_tm1.head, mask_tm1, x.a_tm1).legal_values
            space = online.architecture.spec.actions
            losses += x.guided * imitation_loss(space, values / online.head.unit(), x.a_tm1)
        losses *= weights
        return Loss(tf.reduce_mean(losses), priorities + _PRIORITY_FLOOR, targets, weights, shift)


def _error_of_the_shift(head: Head, outputs: tf.Tensor, shift: tf.Tensor, rest: Distribution) -> tf.Tensor:
    """How far the whole mean is off, in the head's units. Only the shift learns from it."""
    aim = shift + tf.reduce_sum(rest.returns * rest.probabilities, axis=1) - head.means(outputs)
    return tf.abs(tf.stop_gradient(aim) - shift) / head.unit()

"""Rainbow's loss (Hessel et al., 2018) for n-step transitions, as a function of the networks' outputs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.network import Network, Outputs
from raybow.common.transitions import Transitions
from raybow.learner.final_masks import next_masks
from raybow.learner.losses import LOSSES
from raybow.learner.terms import Fit, Sum, further_terms

# Added to every priority, so that a transition that was fitted once is still seen again.
_PRIORITY_FLOOR = 1e-3


class Loss(NamedTuple):
    mean: tf.Tensor
    priorities: tf.Tensor  # one for each item
    targets: Distribution  # of the head, one for each transition
    weights: tf.Tensor  # of each transition in the mean
    shift: tf.Tensor | None = None  # what the readout and a baseline add to the head's return
    adjustments: tuple[Callable[[], None], ...] = ()  # as in `Sum`


class Rainbow(NamedTuple):
    online: Network
    target: Network
    double: bool
    cut_returns: bool = False

    def loss(
        self, x: Transitions, weights: tf.Tensor, online_tm1: Outputs, online_t: Outputs, target_t: tf.Tensor
    ) -> Loss:
        """Equation 4 of the paper, and then the terms of `terms.py` that apply."""
        online, target, mask_t = self.online, self.target, next_masks(self.online, x, online_tm1, online_t)

        # Double Q-learning: the online network picks the next action, and the target network values it.
        picker, outputs = (online, online_t.head) if self.double else (target, target_t)
        a_t = picker.readout.choose(outputs, mask_t).actions
        z_t = target.head.passed_on(
            target.readout.bootstrapped(target_t, mask_t, a_t).distribution(target.head)
        )
        # The n-step target, and the head's divergence from it, which is also the priority.
        r_t = x.r_t - online.baseline.rate * x.steps_taken if online.baseline else x.r_t
        targets = z_t._replace(returns=r_t[:, None] + x.discount_t[:, None] * z_t.returns)
        z_tm1 = online.readout.expected(online_tm1.head, online.mask_of(x.s_tm1), x.a_tm1)
        targets = z_tm1.left_for_the_head(targets)
        losses, priorities = LOSSES[online.architecture.head](online.head, z_tm1.outputs, targets)

        fit = Fit(online, x, online_tm1, z_tm1, targets, weights)
        total = Sum(losses, priorities, (partial(online.head.follow, targets, *z_tm1, weights),))
        for term in further_terms(fit):
            total = term(fit, total)
        mean, priorities = tf.reduce_mean(weights * total.losses), total.priorities + _PRIORITY_FLOOR
        shift = z_tm1.shift
        if online.baseline:
            shift = (0 if shift is None else shift) + online.baseline.rate * x.steps_left[:, 0]
        return Loss(mean, priorities, targets, weights, shift, total.adjustments)

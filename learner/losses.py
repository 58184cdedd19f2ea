"""Rainbow's loss for a batch of transitions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.calls import Traced
from raybow.common.messages import Transitions
from raybow.common.network import Network, best_actions
from raybow.learner.projection import project_distribution

# Added to every priority, so that a transition that was fitted once is still seen again.
_PRIORITY_FLOOR = 1e-3


class Targets(NamedTuple):
    """A distribution of returns for each transition. Without `agent.distributional` it has one atom."""

    returns: tf.Tensor  # [B, atoms]
    chances: tf.Tensor  # [B, atoms]


class Losses(NamedTuple):
    losses: tf.Tensor  # [B]
    priorities: tf.Tensor  # [B]


def bellman_targets(
    batch: Transitions, target: Network, logits_t: tf.Tensor, online_values: tf.Tensor | None
) -> Targets:
    """The n-step targets, on the target network's own support.

    With `online_values [B, actions]` of `s_t`, they pick the action, as in double Q-learning.
    """
    a_t = best_actions(target.values(logits_t) if online_values is None else online_values, batch.s_t)
    chosen = _select(logits_t, a_t)
    atoms = target.values(chosen)[:, None] if target.architecture.atoms == 1 else target.support()
    return Targets(batch.r_t[:, None] + batch.discount_t[:, None] * atoms, tf.nn.softmax(chosen))


def rainbow_loss(online: Network, logits_tm1: tf.Tensor, a_tm1: tf.Tensor, targets: Targets) -> Losses:
    """Equation 4 of Hessel et al. (2018): the KL divergence from the projected target, also as the priority.

    Without a distribution: the Huber loss, and the absolute error as the priority.
    """
    chosen = _select(logits_tm1, a_tm1)
    if online.architecture.atoms == 1:
        error = tf.abs(chosen[:, 0] - targets.returns[:, 0] / online.unit())
        # The loss is quadratic over the whole width of the support. A narrower one learns medians.
        near = tf.minimum(error, 20.0)
        return Losses(near * (error - near / 2), error + _PRIORITY_FLOOR)
    projected = project_distribution(targets.returns, targets.chances, online.support())
    log_ratio = tf.math.log(projected + 1e-12) - tf.nn.log_softmax(chosen)
    divergence = tf.reduce_sum(projected * log_ratio, axis=1)
    return Losses(divergence, tf.maximum(divergence, 0) + _PRIORITY_FLOOR)


def priority_function(network: Network) -> Callable[[Transitions], np.ndarray]:
    """First priorities for an actor, which has one network to serve as both online and target."""

    def priorities(batch: Transitions) -> tf.Tensor:
        logits = network.with_noise(None)
        targets = bellman_targets(batch, network, logits(batch.s_t), None)
        return rainbow_loss(network, logits(batch.s_tm1), batch.a_tm1, targets).priorities

    compiled = Traced(priorities, batch_signature(network, None))
    return lambda batch: compiled(batch)[0].numpy()


def batch_signature(network: Network, size: int | None) -> Transitions:
    stacks, number = network.signature(size), tf.TensorSpec([size])
    return Transitions(stacks, tf.TensorSpec([size], tf.int32), number, number, stacks)


def _select(logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """`[B, atoms]` of each row's action. A product, since the gradient of a gather is slow under XLA."""
    return tf.reduce_sum(logits * tf.one_hot(actions, logits.shape[1])[:, :, None], axis=1)

"""Rainbow's loss for a batch of transitions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.calls import Traced
from raybow.common.config import AgentConfig
from raybow.common.messages import Transitions
from raybow.common.network import Network, Stacks, best_actions, legal_only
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


def munchausen_targets(
    agent: AgentConfig,
    batch: Transitions,
    target: Network,
    logits_t: tf.Tensor,
    online_values: tf.Tensor | None,
    values_tm1: tf.Tensor,
) -> Targets:
    """Equation 2 of Vieillard et al. (2020), for distributions: those of `s_t` are mixed by the soft policy.

    `values_tm1 [B, actions]` are the online network's, which the update has anyway.
    """
    temperature = agent.munchausen_temperature * target.unit()

    def log_policy(values: tf.Tensor, stacks: Stacks) -> tf.Tensor:
        return tf.maximum(tf.nn.log_softmax(legal_only(values / temperature, stacks)), -1e4)

    played = _select(log_policy(values_tm1, batch.s_tm1)[:, :, None], batch.a_tm1)
    bonus = agent.munchausen * tf.maximum(temperature * played, -target.unit())
    log_policy_t = log_policy(target.values(logits_t) if online_values is None else online_values, batch.s_t)
    policy_t = tf.exp(log_policy_t)[:, :, None]
    entropy = -temperature * tf.reduce_sum(policy_t * log_policy_t[:, :, None], axis=1)
    atoms = target.support()
    if target.architecture.atoms == 1:
        atoms = target.values(tf.reduce_sum(policy_t * logits_t, axis=1))[:, None]
    returns = batch.r_t[:, None] + bonus + batch.discount_t[:, None] * (atoms + entropy)
    return Targets(returns, tf.reduce_sum(policy_t * tf.nn.softmax(logits_t), axis=1))


def targets_of(
    agent: AgentConfig,
    batch: Transitions,
    target: Network,
    logits_t: tf.Tensor,
    online_values: tf.Tensor | None,
    values_tm1: Callable[[], tf.Tensor],
) -> Targets:
    if agent.munchausen:
        return munchausen_targets(agent, batch, target, logits_t, online_values, values_tm1())
    return bellman_targets(batch, target, logits_t, online_values)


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


def priority_function(agent: AgentConfig, network: Network) -> Callable[[Transitions], np.ndarray]:
    """First priorities for an actor, which has one network to serve as both online and target."""

    def priorities(batch: Transitions) -> tf.Tensor:
        logits = network.with_noise(None)
        logits_tm1 = logits(batch.s_tm1)
        targets = targets_of(
            agent, batch, network, logits(batch.s_t), None, lambda: network.values(logits_tm1)
        )
        return rainbow_loss(network, logits_tm1, batch.a_tm1, targets).priorities

    compiled = Traced(priorities, batch_signature(network, None))
    return lambda batch: compiled(batch)[0].numpy()


def batch_signature(network: Network, size: int | None) -> Transitions:
    stacks, number = network.signature(size), tf.TensorSpec([size])
    return Transitions(stacks, tf.TensorSpec([size], tf.int32), number, number, stacks)


def _select(logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """`[B, atoms]` of each row's action. A product, since the gradient of a gather is slow under XLA."""
    return tf.reduce_sum(logits * tf.one_hot(actions, logits.shape[1])[:, :, None], axis=1)

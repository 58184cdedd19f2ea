"""The gradient step: one batch, its loss, and Adam."""

from typing import Any, NamedTuple

import tensorflow as tf

from raybow.common.config import AgentConfig
from raybow.common.networks.network import Network
from raybow.learner.adam import Adam
from raybow.learner.objectives import OBJECTIVES
from raybow.learner.rainbow import Loss, Rainbow


class Batch(NamedTuple):
    items: Any  # `Transitions` or `Sequences`
    weights: tf.Tensor  # [B], importance weights
    noise: tf.Tensor  # [2, noise], for the online and the target network


class GradientStep:
    """Owns the target network and the optimizer, and changes the online network."""

    def __init__(self, agent: AgentConfig, online: Network) -> None:
        self.online, self.target = online, Network(online.architecture, precision=online.precision)
        self.rainbow = Rainbow(self.online, self.target, agent.double, agent.cut_returns)
        self.parameters = {name: each for name, each in online.variables.items() if each.trainable}
        self.adam = Adam(self.parameters, agent.learning_rate, agent.adam_epsilon, agent.rate_decay_updates)

    def target_pass(self, batch: Batch) -> tf.Tensor:
        """The target network's outputs. No update changes them, so they can be computed ahead."""
        return OBJECTIVES[type(batch.items)].target_pass(self.target.with_noise(batch.noise[1]), batch.items)

    def __call__(self, batch: Batch, target_t: tf.Tensor) -> Loss:
        with tf.GradientTape() as tape:
            online = self.online.with_noise(batch.noise[0])
            loss = OBJECTIVES[type(batch.items)].loss(
                self.rainbow, online, batch.items, batch.weights, target_t
            )
        self.adam.begin_step()
        return self._apply(loss, tape.gradient(loss.mean, self.parameters, unconnected_gradients="zero"))

    def _apply(self, loss: Loss, gradients: dict[str, tf.Tensor]) -> Loss:
        self.adam.apply(gradients)
        for adjust in loss.adjustments:
            adjust()
        return loss._replace(adjustments=())

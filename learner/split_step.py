"""The same gradient step for transitions, where oneDNN runs the torso faster than XLA would."""

import tensorflow as tf

from raybow.learner.rainbow import Loss
from raybow.learner.step import Batch, GradientStep


class SplitStep(GradientStep):
    """Leaves the torso outside XLA, which compiles the parts before and after it.

    The chain rule joins them: the dense layers hand back the loss's gradient by the torso's features.
    """

    def target_pass(self, batch: Batch) -> tf.Tensor:
        target = self.target
        features = target.torso(target.fused(target.prepare)(batch.items.s_t))
        return target.fused(lambda x, noise: target.top(noise)(x).head)(features, batch.noise[1])

    def __call__(self, batch: Batch, target_t: tf.Tensor) -> Loss:
        online, x = self.online, batch.items
        prepare = online.fused(online.prepare)
        inputs_tm1, features_t = prepare(x.s_tm1), online.torso(prepare(x.s_t))
        with tf.GradientTape() as tape:
            features_tm1 = online.torso(inputs_tm1)
        self.adam.begin_step()
        loss, by_features = online.fused(self._step_of_the_top)(batch, features_tm1, features_t, target_t)
        self.adam.apply(tape.gradient(features_tm1, self._parameters(torso=True), by_features, "zero"))
        return loss

    def _step_of_the_top(
        self, batch: Batch, features_tm1: tf.Tensor, features_t: tf.Tensor, target_t: tf.Tensor
    ) -> tuple[Loss, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(features_tm1)
            top = self.online.top(batch.noise[0])
            loss = self.rainbow.loss(batch.items, batch.weights, top(features_tm1), top(features_t), target_t)
        sources = features_tm1, self._parameters(torso=False)
        by_features, gradients = tape.gradient(loss.mean, sources, unconnected_gradients="zero")
        return self._apply(loss, gradients), by_features

    def _parameters(self, *, torso: bool) -> dict[str, tf.Variable]:
        return {name: each for name, each in self.parameters.items() if name.startswith("torso/") == torso}

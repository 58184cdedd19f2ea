"""Adam (Kingma and Ba, 2015), with its state in named variables and no import of Keras."""

import tensorflow as tf

_BETA1, _BETA2 = 0.9, 0.999
# A proposer that is as quick as its critic finds the critic's errors before those are mended.
_PROPOSERS_PACE = 0.5


class Adam:
    def __init__(
        self, parameters: dict[str, tf.Variable], learning_rate: float, epsilon: float, decay_steps: int = 0
    ) -> None:
        """With `decay_steps`, the rate falls as the root of 1 + steps / `decay_steps`."""
        self._parameters = parameters
        self._learning_rate, self._epsilon, self._decay_steps = learning_rate, epsilon, decay_steps
        self.variables = {
            f"{moment}/{name}": tf.Variable(tf.zeros_like(parameter), trainable=False)
            for name, parameter in parameters.items()
            for moment in ("m", "v")
        }
        self.variables["steps"] = tf.Variable(0, dtype=tf.int64, trainable=False)

    def begin_step(self) -> None:
        self.variables["steps"].assign_add(1)

    def apply(self, gradients: dict[str, tf.Tensor], pace: tf.Tensor | float = 1.0) -> None:
        """Moves those parameters that have a gradient here. A step may take several calls."""
        steps = tf.cast(self.variables["steps"], tf.float32)
        beta1_power, beta2_power = _BETA1**steps, _BETA2**steps
        rate = (
            pace
            * self._learning_rate
            * (tf.math.rsqrt(1 + steps / self._decay_steps) if self._decay_steps else 1)
        )
        for name, gradient in gradients.items():
            tf.raw_ops.ResourceApplyAdam(
                var=self._parameters[name].handle,
                m=self.variables[f"m/{name}"].handle,
                v=self.variables[f"v/{name}"].handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=rate * (_PROPOSERS_PACE if "/proposer/" in name else 1),
                beta1=_BETA1,
                beta2=_BETA2,
                # The kernel adds epsilon before it corrects the bias; the paper adds it after.
                epsilon=self._epsilon * tf.sqrt(1 - beta2_power),
                grad=tf.convert_to_tensor(gradient),
            )

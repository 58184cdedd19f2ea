"""What all readouts have in common."""

from typing import NamedTuple, Protocol, TypeAlias

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution, Head

Mask: TypeAlias = tf.Tensor | None
"""bool `[B, MaskFormat.size]`, or `None` if all actions are legal."""


class Return(NamedTuple):
    """What a network expects of one action in each row."""

    outputs: tf.Tensor  # [B, head.size]
    shift: tf.Tensor | None = None  # [B], added to the return that those describe

    def distribution(self, head: Head) -> Distribution:
        plain = head.distribution(self.outputs)
        return plain if self.shift is None else plain._replace(returns=plain.returns + self.shift[:, None])

    def left_for_the_head(self, targets: Distribution) -> Distribution:
        """The head learns what the shift leaves of the return."""
        if self.shift is None:
            return targets
        return targets._replace(returns=targets.returns - tf.stop_gradient(self.shift)[:, None])


class Choice(NamedTuple):
    actions: tf.Tensor  # [B, *actions.shape]
    explored: tf.Tensor  # [B]; a forced value has displaced a better one
    values: tf.Tensor  # [B, actions.count]
    legal_values: tf.Tensor  # the same, with the illegal ones lowered
    expected: Return


class Readout(Protocol):
    shape: list[int]
    """The shape of one row of outputs."""
    size: int
    """The number of outputs of the last dense layer."""
    features: int
    """The width of an encoded action."""
    variables: dict[str, tf.Variable]

    def arrange(self, y: tf.Tensor) -> tf.Tensor:
        """The outputs `[B, *shape]`, from the last layer's `[B, size]`."""

    def choose(self, outputs: tf.Tensor, mask: Mask, forced: tf.Tensor | None = None) -> Choice:
        """The best legal action, apart from the numbers in `forced` that are 0 or more."""

    def expected(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return: ...

    def regret(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> tf.Tensor:
        """`[B]`: how far the actions' values trail the best."""

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        """`[B, features]`, as an input."""

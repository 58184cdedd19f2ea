"""What all readouts have in common."""

import math
from typing import NamedTuple, Protocol, TypeAlias

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution, Head

Mask: TypeAlias = tf.Tensor | None
"""bool `[B, MaskFormat.size]`, or `None` if all actions are legal."""

# A part may decide the whole return, or a thousandth of it. So the worth of a score is learnt for each part.
# Its logarithm moves this much faster than a weight.
_WORTH_PACE = 10.0


def score_worth(head: Head, log_scale: tf.Variable, parts: int = 1) -> tf.Tensor:
    return head.score_worth(tf.exp(_WORTH_PACE * log_scale)) / math.sqrt(parts)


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
    """The number of outputs that it takes from the network."""
    features: int
    """The width of an encoded action."""
    noise_size: int
    """How many draws of noise it explores by."""
    shifts: bool
    """Whether its returns have a shift."""
    variables: dict[str, tf.Variable]

    def arrange(self, y: tf.Tensor) -> tf.Tensor:
        """The outputs `[B, *shape]`, from the last layer's `[B, size]`."""

    def choose(
        self, outputs: tf.Tensor, mask: Mask, forced: tf.Tensor | None = None, noise: tf.Tensor | None = None
    ) -> Choice:
        """The best legal action, apart from the numbers in `forced` that are 0 or more."""

    def expected(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return: ...

    def bootstrapped(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> Return:
        """What a target takes for the return of these actions."""
        return self.expected(outputs, mask, actions)

    def regret(self, outputs: tf.Tensor, mask: Mask, actions: tf.Tensor) -> tf.Tensor:
        """`[B]`: how far the actions' values trail the best."""

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        """`[B, features]`, as an input."""

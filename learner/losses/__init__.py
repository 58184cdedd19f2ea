"""The loss of each head, from its outputs for the actions taken and the distributions to aim at."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.learner.losses.categorical import categorical_loss
from raybow.learner.losses.hl_gauss import hl_gauss_loss
from raybow.learner.losses.quantile import quantile_loss
from raybow.learner.losses.scalar import huber_loss

Loss = Callable[[Any, tf.Tensor, Distribution], tuple[tf.Tensor, tf.Tensor]]
"""Takes a head, its outputs `[B, size]` and the targets. Gives the losses and the priorities, each `[B]`."""

LOSSES: dict[str, Loss] = {
    "hl_gauss": hl_gauss_loss,
    "categorical": categorical_loss,
    "quantile": quantile_loss,
    "scalar": huber_loss,
}
"""By the value of `agent.head`."""

"""How each kind of item is run through the networks, to get the transitions of Rainbow's loss."""

from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from raybow.common.item_kinds import ItemKind
from raybow.common.networks.network import Network, Outputs
from raybow.common.sequences import Sequences
from raybow.common.transitions import Transitions
from raybow.learner.rainbow import Loss, Rainbow
from raybow.learner.sequence_objective import SequenceObjective

Apply = Callable[..., Outputs]
"""A network under one draw of its noise."""


class Objective(Protocol):
    def target_pass(self, target: Apply, items: Any) -> tf.Tensor:
        """The target network's outputs `[rows, *readout.shape]`, wherever the loss may need them."""

    def target_rows(self, items: Any) -> int: ...

    def loss(
        self, rainbow: Rainbow, online: Apply, items: Any, weights: tf.Tensor, target_t: tf.Tensor
    ) -> Loss: ...


class TransitionObjective:
    def target_pass(self, target: Apply, items: Transitions) -> tf.Tensor:
        return target(items.s_t).head

    def target_rows(self, items: Transitions) -> int:
        return items.r_t.shape[0]

    def loss(
        self, rainbow: Rainbow, online: Apply, items: Transitions, weights: tf.Tensor, target_t: tf.Tensor
    ) -> Loss:
        return rainbow.loss(items, weights, online(items.s_tm1), online(items.s_t), target_t)


OBJECTIVES: dict[type, Objective] = {Transitions: TransitionObjective(), Sequences: SequenceObjective()}


def signature(kind: ItemKind, network: Network, size: int | None) -> Any:
    """The tensor specs of a batch of items."""
    entries = network.packing.spec.entries
    specs: dict[str, tf.TensorSpec] = {}
    for name, field in kind.spec.fields.items():
        if field.frames:
            specs |= {
                f"{name}/{e.name}": tf.TensorSpec([size, *field.shape, *e.free_shape], e.dtype)
                for e in entries
            }
        else:
            specs[name] = tf.TensorSpec([size, *field.shape], field.dtype)
    return kind.batch.of(specs)

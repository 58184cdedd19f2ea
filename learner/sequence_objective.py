"""From a batch of sequences to the n-step transitions of Rainbow's loss, as in Kapturowski et al. (2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.networks.cores import History
from raybow.common.networks.network import Network, Outputs
from raybow.common.sequences import Sequences
from raybow.common.specs.env_spec import MASK
from raybow.common.transitions import Transitions
from raybow.learner.rainbow import Loss, Rainbow

# A sequence's priority is this share of its steps' highest, and the rest of their mean.
_SHARE_OF_THE_HIGHEST = 0.9
# An action that trails the best by less than this, in the head's units, counts as greedy.
_TIE = 0.1


class SequenceObjective:
    """One pass along a sequence gives the outputs at both ends of all its transitions."""

    def target_pass(self, target: Callable[..., Outputs], items: Sequences) -> tf.Tensor:
        return _unroll(target, items).head

    def target_rows(self, items: Sequences) -> int:
        return items.first.shape.num_elements()

    def loss(
        self,
        rainbow: Rainbow,
        online: Callable[..., Outputs],
        items: Sequences,
        weights: tf.Tensor,
        target_t: tf.Tensor,
    ) -> Loss:
        outputs, learnt = _unroll(online, items)._replace(state=None), tf.cast(items.learnt, tf.float32)
        masks = {MASK: _flat(items.s[MASK])} if MASK in items.s else {}
        length, seen = learnt.shape[1], items.first.shape[1]
        greedy = _greedy(rainbow.online, outputs, masks, items) if rainbow.cut_returns else None
        r_t, discount_t, steps = _n_step_returns(items, greedy)
        ends = _flat(tf.range(tf.shape(learnt)[0])[:, None] * seen + np.arange(length) + steps)

        def at_the_start(x: tf.Tensor) -> tf.Tensor:
            return _flat(tf.reshape(x, [-1, seen, *_lengths(x)[1:]])[:, :length])

        s_tm1, online_tm1 = _each(at_the_start, masks, outputs)
        s_t, online_t, target_t = _each(
            lambda x: tf.gather(tf.stop_gradient(x), ends), masks, outputs, target_t
        )
        a_tm1 = _flat(items.previous_action[:, 1 : 1 + length])
        x = Transitions(s_tm1, a_tm1, _flat(r_t), _flat(discount_t), s_t, *_each(_flat, items.guided))
        loss = rainbow.loss(x, _flat(weights[:, None] * learnt), online_tm1, online_t, target_t)

        errors = tf.reshape(loss.priorities, [-1, length]) * learnt
        highest = tf.reduce_max(errors, axis=1)
        mean = tf.math.divide_no_nan(tf.reduce_sum(errors, axis=1), tf.reduce_sum(learnt, axis=1))
        return loss._replace(
            mean=tf.math.divide_no_nan(loss.mean, tf.reduce_mean(learnt)),
            priorities=_SHARE_OF_THE_HIGHEST * highest + (1 - _SHARE_OF_THE_HIGHEST) * mean,
        )


def _unroll(network: Callable[..., Outputs], items: Sequences) -> Outputs:
    """With one row for each observation."""
    history = History(items.state, items.first > 0, items.previous_action)
    return network({name: _flat(x) for name, x in items.s.items()}, history)


def _greedy(network: Network, outputs: Outputs, masks: dict[str, tf.Tensor], items: Sequences) -> tf.Tensor:
    """`[B, W + n - 1]`: whether the network, as it is now, would take the action that was taken."""
    taken = _flat(tf.roll(items.previous_action, -1, axis=1))
    regret = network.readout.regret(outputs.head, network.mask_of(masks), taken)
    return tf.reshape(regret, [-1, items.first.shape[1]])[:, :-1] <= _TIE * network.head.unit()


def _n_step_returns(items: Sequences, greedy: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """From each of the first W observations: the discounted rewards, the discount after them, and the steps.

    A return ends with its episode, and before a step that is not learnt. With `greedy` it also ends before
    any other action, as in Watkins's Q(λ). Memory is learnt late, so the replay is full of actions that were
    greedy only for want of it.
    """
    length = items.learnt.shape[1]
    goes_on = items.first[:, 1:] == 0
    goes_on &= tf.pad(items.learnt, [[0, 0], [0, goes_on.shape[1] - length]], constant_values=1) > 0
    goes_on = tf.cast(goes_on if greedy is None else goes_on & greedy, tf.float32)
    r_t, discount_t = items.r_t[:, :length], items.discount_t[:, :length]
    going = steps = tf.ones_like(r_t)
    for k in range(1, items.first.shape[1] - length):
        going *= goes_on[:, k : k + length]
        r_t += going * discount_t * items.r_t[:, k : k + length]
        discount_t *= tf.where(going > 0, items.discount_t[:, k : k + length], 1)
        steps += going
    return r_t, discount_t, tf.cast(steps, tf.int32)


def _flat(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, *_lengths(x)[2:]])


def _lengths(x: tf.Tensor) -> list[Any]:
    """Those of a set's rows are known only once it runs."""
    return [tf.shape(x)[axis] if length is None else length for axis, length in enumerate(x.shape)]


def _each(function: Callable[[tf.Tensor], tf.Tensor], *nests: Any) -> Any:
    return tf.nest.map_structure(lambda x: None if x is None else function(x), nests)

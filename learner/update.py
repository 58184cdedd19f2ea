"""Runs a block of Rainbow updates in one compiled call."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.calls import Traced
from raybow.common.config import AgentConfig
from raybow.common.messages import Transitions
from raybow.common.network import Network
from raybow.learner.adam import Adam
from raybow.learner.losses import Targets, batch_signature, bellman_targets, rainbow_loss
from raybow.learner.support import NEAR
from raybow.replay.deque import TFDeque

_RECENT_UPDATES = 128
_ZERO = tf.UnconnectedGradients.ZERO


class Measures(NamedTuple):
    """What is measured of an update. The shares are of the targets, at the lower and the upper bound."""

    loss: float
    value: float
    top_priority: float
    clipped_low: float
    clipped_high: float
    near_low: float
    near_high: float


class Batches(NamedTuple):
    """The inputs of K updates."""

    transitions: Transitions  # [K * B, ...]
    weights: tf.Tensor  # [K, B], importance weights
    noise: tf.Tensor  # [K, 2, noise], for the online and the target network


class Outcome(NamedTuple):
    priorities: np.ndarray  # [updates * B]
    losses: np.ndarray  # [updates]
    recent_mean: Measures
    recent_max: Measures


class Updater:
    """Owns the target network and the optimizer, and changes the online network."""

    def __init__(self, agent: AgentConfig, online: Network, block_updates: int) -> None:
        self.online = online
        self.target = Network(online.architecture, precision=online.precision)
        self._agent = agent
        self._shape = block_updates, agent.batch_size
        trainable = {name: variable for name, variable in online.variables.items() if variable.trainable}
        self._torso = {name: variable for name, variable in trainable.items() if name.startswith("torso/")}
        self._top = {name: variable for name, variable in trainable.items() if name not in self._torso}
        self._adam = Adam(trainable, agent.learning_rate, agent.adam_epsilon)
        self._recent = TFDeque(_RECENT_UPDATES, tf.float32, shape=(len(Measures._fields),))
        self.variables = {
            **{f"online/{name}": variable for name, variable in online.variables.items()},
            **{f"target/{name}": variable for name, variable in self.target.variables.items()},
            **{f"adam/{name}": variable for name, variable in self._adam.variables.items()},
            **{f"recent/{index}": variable for index, variable in enumerate(self._recent.variables)},
        }
        self._signature = Batches(
            batch_signature(online, block_updates * agent.batch_size),
            tf.TensorSpec(self._shape),
            tf.TensorSpec([block_updates, 2, online.noise_size]),
        )
        index = tf.TensorSpec([], tf.int32)
        self._logits_shape = [
            agent.batch_size,
            online.architecture.spec.actions.count,
            online.architecture.atoms,
        ]
        logits_t = tf.TensorSpec([block_updates, *self._logits_shape])
        self._foresee = online.trace(self._target_logits, self._signature, index, index)
        self._run = online.trace(self._updates, self._signature, logits_t, index, index)
        # After each round of a loop whose length is an input, a GPU waits for the host.
        self._run_whole = online.trace(self.whole_block, self._signature) if online.on_gpu else None
        self._record = Traced(self._remember, tf.TensorSpec([None, len(Measures._fields)]))
        self.adapt = Traced(online.adapt, self._signature.transitions.s_tm1)
        self.copy_to_target = Traced(self._assign_target)

    def compile(self) -> None:
        """Compiles now, by running no update at all. The parts around a large torso wait for their first."""
        zeros = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), self._signature)
        none = np.int32(0)
        self._run(zeros, self.foresee(zeros, 0, 0), none, none)

    def whole_block(self, batches: Batches) -> list[tf.Tensor]:
        """All K updates as one program of fixed length, for tracing. It gives priorities and measures."""
        span = tf.constant(0), tf.constant(self._shape[0])
        return self._updates(batches, self._target_logits(batches, *span), *span)

    def foresee(self, batches: Batches, start: int, stop: int) -> tf.Tensor:
        """The target network's `[K, B, actions, atoms]` logits. It may run beside updates, but not a copy."""
        return self._foresee(batches, np.int32(start), np.int32(stop))[0]

    def run(self, batches: Batches, start: int, stop: int, logits_t: tf.Tensor | None = None) -> Outcome:
        """Learns from the batches `start` up to `stop`. `logits_t` is what `foresee` gave for them."""
        if self._run_whole and stop - start == self._shape[0]:
            results = self._run_whole(batches)
        else:
            logits_t = self.foresee(batches, start, stop) if logits_t is None else logits_t
            results = self._run(batches, logits_t, np.int32(start), np.int32(stop))
        priorities, measures = (x.numpy()[start:stop] for x in results)
        mean, most = (Measures(*x.numpy().tolist()) for x in self._record(measures))
        return Outcome(priorities.reshape(-1), measures[:, 0], mean, most)

    def _each_batch(
        self,
        function: Callable[..., list[tf.Tensor]],
        shapes: list[list[int]],
        batches: Batches,
        *span: tf.Tensor,
    ) -> list[tf.Tensor]:
        """Calls `function(k, batch)` in order, and stacks its results. Rows outside the span are zeros."""
        blocks = batches.transitions.map(lambda x: tf.reshape(x, [*self._shape, *x.shape[1:]]))
        start, stop = span

        def step(k: tf.Tensor, stacks: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            rows = zip(stacks, function(k, blocks.map(lambda x: x[k])), strict=True)
            return k + 1, [tf.tensor_scatter_nd_update(stack, [[k]], row[None]) for stack, row in rows]

        empty = [tf.zeros([self._shape[0], *shape]) for shape in shapes]
        return tf.while_loop(lambda k, _: k < stop, step, (start, empty), parallel_iterations=1)[1]

    def _target_logits(self, batches: Batches, *span: tf.Tensor) -> tf.Tensor:
        target = self.target
        top = target.fused(lambda features, noise: target.top(noise)(features))

        def logits(k: tf.Tensor, batch: Transitions) -> list[tf.Tensor]:
            return [top(target.torso(target.fused(target.prepare)(batch.s_t)), batches.noise[k, 1])]

        return self._each_batch(logits, [self._logits_shape], batches, *span)[0]

    def _updates(self, batches: Batches, logits_t: tf.Tensor, *span: tf.Tensor) -> list[tf.Tensor]:
        online = self.online
        prepare, update_top = online.fused(online.prepare), online.fused(self._update_top)

        def update(k: tf.Tensor, batch: Transitions) -> list[tf.Tensor]:
            self._adam.begin_step()
            inputs_tm1, features_t = prepare(batch.s_tm1), online.torso(prepare(batch.s_t))
            with tf.GradientTape() as tape:
                features_tm1 = online.torso(inputs_tm1)
            slopes, *results = update_top(
                batch, features_tm1, features_t, logits_t[k], batches.weights[k], batches.noise[k, 0]
            )
            self._adam.apply(tape.gradient(features_tm1, self._torso, slopes, _ZERO))
            return results

        return self._each_batch(update, [[self._shape[1]], [len(Measures._fields)]], batches, *span)

    def _update_top(
        self,
        batch: Transitions,
        features_tm1: tf.Tensor,
        features_t: tf.Tensor,
        logits_t: tf.Tensor,
        weights: tf.Tensor,
        noise: tf.Tensor,
    ) -> list[tf.Tensor]:
        """Moves the dense layers. Gives the loss's gradient by `features_tm1`, priorities and measures."""
        online = self.online
        with tf.GradientTape() as tape:
            tape.watch(features_tm1)
            logits = online.top(noise)
            logits_tm1 = logits(features_tm1)
            with tape.stop_recording():
                values_t = online.values(logits(features_t)) if self._agent.double else None
                targets = bellman_targets(batch, self.target, logits_t, values_t)
            losses, priorities = rainbow_loss(online, logits_tm1, batch.a_tm1, targets)
            loss = tf.reduce_mean(weights * losses)
        measures = self._measure(loss, priorities, targets, weights)
        slopes, gradients = tape.gradient(loss, (features_tm1, self._top), unconnected_gradients=_ZERO)
        self._adam.apply(gradients)
        return [slopes, priorities, measures]

    def _measure(
        self, loss: tf.Tensor, priorities: tf.Tensor, targets: Targets, weights: tf.Tensor
    ) -> tf.Tensor:
        low, high = tf.unstack(self.online.bounds)
        rounding = 1e-5 * (high - low)
        means = tf.reduce_sum(targets.returns * targets.chances, axis=1)
        rows = [
            means,
            tf.reduce_sum(tf.where(targets.returns < low - rounding, targets.chances, 0), axis=1),
            tf.reduce_sum(tf.where(targets.returns > high + rounding, targets.chances, 0), axis=1),
            tf.cast(means < NEAR * low, tf.float32),
            tf.cast(means > NEAR * high, tf.float32),
        ]
        value, *shares = tf.unstack(tf.reduce_sum(tf.stack(rows) * weights, axis=1) / tf.reduce_sum(weights))
        return tf.stack([loss, value, tf.reduce_max(priorities), *shares])

    def _remember(self, measures: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        self._recent.extend(measures)
        return self._recent.mean(), self._recent.max()

    def _assign_target(self) -> None:
        for name, variable in self.online.variables.items():
            self.target.variables[name].assign(variable)

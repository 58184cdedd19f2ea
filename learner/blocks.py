"""Runs a block of K gradient steps in one compiled call."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.config import Config
from raybow.common.item_kinds import item_kind
from raybow.common.networks.network import Network
from raybow.common.saver import GlobalVariableSaver
from raybow.common.tensorflow.calls import Traced, on_the_cpu
from raybow.learner.measures import Measures, measure
from raybow.learner.objectives import OBJECTIVES, signature
from raybow.learner.split_step import SplitStep
from raybow.learner.step import Batch, GradientStep
from raybow.replay.deque import TFDeque

_RECENT_UPDATES = 128


class Outcome(NamedTuple):
    priorities: np.ndarray  # [updates * B]
    measures: Measures  # each [updates]
    recent_mean: Measures
    recent_max: Measures


class Block(NamedTuple):
    """K batches. Their frames come once each, and are stacked on the device, one batch at a time."""

    frames: Mapping[str, Any]  # [K * B * most_frames, *entry.shape]
    items: dict[str, Any]  # [K, B, *field.shape]
    weights: Any  # [K, B]
    noise: Any  # [K, 2, noise]


class BlockRunner:
    def __init__(self, config: Config, online: Network) -> None:
        agent, block_updates = config.agent, config.learner.block_updates
        # Sequences bring so many frames at once that the layers around the torso hardly count.
        split = not online.all_in_xla and not config.network.memory and not online.sets
        self.step = step = (SplitStep if split else GradientStep)(agent, online)
        self._updates, self._batch_size = block_updates, agent.batch_size
        with on_the_cpu():  # The measures are there already.
            self._recent = TFDeque(_RECENT_UPDATES, tf.float32, shape=(len(Measures._fields),))
            self._record = Traced(self._remember, tf.TensorSpec([None, len(Measures._fields)]), small=True)
        self.variables = {
            **{f"online/{name}": variable for name, variable in online.variables.items()},
            **{f"target/{name}": variable for name, variable in step.target.variables.items()},
            **{f"adam/{name}": variable for name, variable in step.adam.variables.items()},
            **{f"recent/{index}": variable for index, variable in enumerate(self._recent.variables)},
        }
        spec, shape = online.packing.spec, [block_updates, agent.batch_size]
        self._kind = kind = item_kind(config, spec)
        room = block_updates * agent.batch_size * kind.spec.most_frames
        self.signature = Block(
            {entry.name: tf.TensorSpec([room, *entry.free_shape], entry.dtype) for entry in spec.entries},
            {name: tf.TensorSpec([*shape, *f.shape], f.dtype) for name, f in kind.spec.fields.items()},
            tf.TensorSpec(shape),
            tf.TensorSpec([block_updates, 2, online.noise_size]),
        )
        self._target_rows = OBJECTIVES[kind.batch].target_rows(signature(kind, online, agent.batch_size))
        index = tf.TensorSpec([], tf.int32)
        targets = tf.TensorSpec([block_updates, self._target_rows, *online.readout.shape])
        self._target_pass = online.trace(self._each_target_pass, self.signature, index, index)
        self._run = online.trace(self._each_step, self.signature, targets, index, index)
        # After each round of a loop whose length is an input, a GPU waits for the host.
        self._run_whole = online.trace(self.whole_block, self.signature) if online.on_gpu else None
        self.copy_to_target = Traced(self._assign_target, small=not online.on_gpu)

    def compile(self) -> None:
        """Runs every program once, so that no order has to wait for a compiler, and undoes what they did.

        Those for sets depend on the number of rows, and so have to wait for their blocks.
        """
        if self.step.online.sets:
            return
        zeros = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), self.signature)
        saver = GlobalVariableSaver("runner", self.variables)
        before = saver.to_arrays()
        for updates in {1, self._updates} if self._run_whole else {1}:
            self.run(zeros, 0, updates)
        self.copy_to_target()
        saver.from_arrays(None, before)

    def whole_block(self, block: Block) -> list[tf.Tensor]:
        """All K updates as one program of fixed length, for tracing. It gives priorities and measures."""
        span = tf.constant(0), tf.constant(self._updates)
        return self._each_step(block, self._each_target_pass(block, *span), *span)

    def target_pass(self, block: Block, start: int, stop: int) -> tf.Tensor:
        """The target network's outputs for some batches. It may run beside updates, but not beside a copy."""
        return self._target_pass(block, np.int32(start), np.int32(stop))[0]

    def run(self, block: Block, start: int, stop: int, target_t: tf.Tensor | None = None) -> Outcome:
        """Learns from the batches `start` up to `stop`. `target_t` is what `target_pass` gave for them."""
        if self._run_whole and stop - start == self._updates:
            results = self._run_whole(block)
        else:
            target_t = self.target_pass(block, start, stop) if target_t is None else target_t
            results = self._run(block, target_t, np.int32(start), np.int32(stop))
        priorities, measures = (x.numpy()[start:stop] for x in results)
        mean, most = (Measures(*x.numpy().tolist()) for x in self._record(measures))
        return Outcome(priorities.reshape(-1), Measures(*measures.T), mean, most)

    def _each_target_pass(self, block: Block, *span: tf.Tensor) -> tf.Tensor:
        shape = [self._target_rows, *self.step.online.output_shape(block.frames)]
        return self._each(lambda _, x: [self.step.target_pass(x)], [shape], block, *span)[0]

    def _each_step(self, block: Block, target_t: tf.Tensor, *span: tf.Tensor) -> list[tf.Tensor]:
        online = self.step.online

        def update(k: tf.Tensor, batch: Batch) -> list[tf.Tensor]:
            loss = self.step(batch, target_t[k])
            return [loss.priorities, online.fused(measure)(loss, online.head.bounds.value())]

        return self._each(update, [[self._batch_size], [len(Measures._fields)]], block, *span)

    def _each(
        self,
        function: Callable[..., list[tf.Tensor]],
        shapes: list[list[Any]],
        block: Block,
        *span: tf.Tensor,
    ) -> list[tf.Tensor]:
        """Calls `function(k, batch)` in order, and stacks its results. Rows outside the span are zeros."""
        start, stop = span

        def body(k: tf.Tensor, stacks: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            items = self._kind.spec.spelt_out(
                {n: x[k] for n, x in block.items.items()}, block.frames, tf.gather
            )
            batch = Batch(self._kind.batch.of(items), block.weights[k], block.noise[k])
            rows = zip(stacks, function(k, batch), strict=True)
            return k + 1, [tf.tensor_scatter_nd_update(stack, [[k]], row[None]) for stack, row in rows]

        empty = [tf.zeros([self._updates, *shape]) for shape in shapes]
        return tf.while_loop(lambda k, _: k < stop, body, (start, empty), parallel_iterations=1)[1]

    def _remember(self, measures: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        self._recent.extend(measures)
        return self._recent.mean(), self._recent.max()

    def _assign_target(self) -> None:
        for name, variable in self.step.online.variables.items():
            self.step.target.variables[name].assign(variable)

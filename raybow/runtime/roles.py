"""Builds the object that plays each role, in whichever process is to hold it."""

import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from raybow.common import seeding
from raybow.common.messages import SharedWeights, Weights
from raybow.common.tensorflow_setup import import_tensorflow, size_pools
from raybow.settings.resolve import Plan

Role = Literal["learner", "replay", "actor", "evaluator"]


class Post(NamedTuple):
    """A place in the topology, and which of the workers that have held it this is."""

    role: Role
    number: int
    life: int


class Host:
    """Holds one worker, and passes calls on to it. `start` comes first."""

    def __init__(
        self, plan: Plan, post: Post, share: Callable[[Weights], SharedWeights], *, inline: bool
    ) -> None:
        self._plan, self._post, self._share, self._inline = plan, post, share, inline
        self._worker: Any = None

    def call(self, method: str, *args: Any) -> Any:
        if method == "start":
            self._worker = self._build()
            return {"pid": os.getpid(), "device": getattr(self._worker, "device", "CPU:0")}
        if method == "ping" or (method == "close" and self._worker is None):
            return None
        return getattr(self._worker, method)(*args)

    def _build(self) -> Any:
        (config, source, architecture), (role, number, life) = self._plan, self._post
        import_tensorflow_for(self._plan, role, inline=self._inline)

        if role != "learner" and not self._inline:
            import tensorflow as tf

            tf.config.set_visible_devices([], "GPU")  # An actor's share of one is for its simulator.

        if role == "replay":
            from raybow.replay.layout import Layout
            from raybow.replay.shard import Shard

            layout = Layout.of_shard(config, architecture.spec)
            return Shard(layout, config.replay.priority_exponent, config.seed, number, life)

        from raybow.common.network import Network

        precision = config.learner.precision if role == "learner" else "float32"
        network = Network(architecture.model_copy(update={"keras_torso": None}), config.seed, precision)
        if role == "learner":
            from raybow.learner.learner import Learner

            return Learner(config, network, self._share, life, prefetch=not self._inline)

        from raybow.actors.actor import Actor
        from raybow.actors.envs.make import make_batch
        from raybow.actors.evaluator import Evaluator
        from raybow.learner.losses import priority_function

        count = config.actors.envs_per_actor
        if role == "evaluator":
            count = config.eval.width(count)
        seeds = seeding.env_seeds(config.seed, role, number, life, count=count)
        envs = make_batch(source, seeds, config.actors.threads)
        if role == "evaluator":
            return Evaluator(config.eval, envs, network, config.agent)
        first_priorities = priority_function(network) if config.replay.first_priorities == "actor" else None
        return Actor(config, envs, network, first_priorities, number, life, background=not self._inline)


def import_tensorflow_for(plan: Plan, role: Role, *, inline: bool) -> None:
    large, threads = plan.architecture.large_convolutions, plan.config.learner.threads
    side_by_side = False
    if role != "learner" and not inline:
        threads = 1
    elif threads == "auto":
        side_by_side = not inline  # The updates, and the target network's pass over the next block.
        # Splitting an operation pays only if it is large, and if some core has nothing else to do.
        threads = 0 if large and (inline or (os.cpu_count() or 1) > 2) else 1
    if inline:
        import_tensorflow(threads, onednn=large)
    else:  # A fork has TensorFlow already.
        size_pools(threads, side_by_side=side_by_side)
        import_tensorflow(onednn=large)

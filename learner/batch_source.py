"""Gives the learner its batches: fetches the next blocks while the current one is learnt."""

from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.config import Config
from raybow.common.tensorflow.calls import as_tensor
from raybow.common.utils import seeding
from raybow.common.utils.executors import one_at_a_time
from raybow.learner.blocks import Block, BlockRunner
from raybow.replay.client import Sample, Sampler, Shards, feedback_for, importance_weights
from raybow.replay.layout import Layout
from raybow.replay.protocol import Feedback

# One block is at the shards, one is being expanded, and one is on its way to the device.
_REQUESTS_IN_FLIGHT = 3


def caution(config: Config, progress: int) -> float:
    """How strongly actions are imitated. For a log it falls, so evaluations see ever bolder policies."""
    if config.data.path is None:
        return 1.0
    first, last = config.data.caution[0], config.data.caution[-1]
    return first * (last / first) ** min(
        1, progress / max(1, config.steps if config.offline else config.data.start_steps)
    )


class Fetched(NamedTuple):
    sample: Sample
    batches: Block  # the same items as K batches, on the learner's device
    target_t: tf.Tensor | None = None  # the target network's outputs, up to its next change


@dataclass
class _Fetcher:
    """Has one request in flight. Only its thread touches its sampler."""

    thread: Executor
    sampler: Sampler
    coming: Future[Fetched | None] | None = None


class BatchSource:
    """With `prefetch`, new priorities ride on the next request. Without, nothing is ever in flight."""

    def __init__(self, config: Config, runner: BlockRunner, incarnation: int, *, prefetch: bool) -> None:
        self._replay, self._caution = config.replay, partial(caution, config)
        self._shape = config.learner.block_updates, config.agent.batch_size
        self._runner, self._network = runner, runner.step.online
        self._prefetch = prefetch
        layout = Layout.of_shard(config, self._network.architecture.spec)
        # Small blocks come sooner than a CPU learns one, and more in flight would only be staler.
        count = _REQUESTS_IN_FLIGHT if prefetch and (self._network.on_gpu or layout.compressed) else 1
        rng, timeout = (
            seeding.generator(config.seed, "learner", incarnation),
            config.supervision.hang_seconds / 2,
        )
        self._fetchers = deque(
            _Fetcher(one_at_a_time(background=prefetch), Sampler(layout, own, timeout))
            for own in (rng, *rng.spawn(count - 1))
        )
        self._shards: Shards = {}
        self._feedback: dict[int, Feedback] = {}

    def connect(self, shards: Shards) -> None:
        self._shards = shards
        for fetcher in self._fetchers:
            fetcher.thread.submit(fetcher.sampler.connect, shards)

    def take(self, progress: int) -> Fetched | None:
        """The next block, or `None` if no shard gave one."""
        first = self._fetchers[0]
        self._fetchers.rotate(-1)
        coming, first.coming = first.coming or self._request(first, progress), None
        fetched = coming.result()
        for fetcher in self._fetchers if self._prefetch and fetched else ():
            fetcher.coming = fetcher.coming or self._request(fetcher, progress)
        return fetched

    def prefetch_targets(self, updates: int) -> None:
        """The target network will stay as it is for this many updates of the next block.

        On a CPU, its pass over them is a fifth of their work, which so moves to another core.
        """
        fetcher = self._fetchers[0]
        if (coming := fetcher.coming) is None or self._network.on_gpu:
            return

        def with_targets() -> Fetched | None:
            block = coming.result()
            return block and block._replace(target_t=self._runner.target_pass(block.batches, 0, updates))

        fetcher.coming = fetcher.thread.submit(with_targets)

    def update_priorities(self, sample: Sample, priorities: np.ndarray, first_priority: float) -> None:
        self._feedback = feedback_for(sample, priorities, first_priority, self._shards)
        if not self._prefetch:
            self._fetchers[0].sampler.ask({}, self._take_feedback())

    def state(self) -> dict[str, Any]:
        """The state of the first sampler, which is the only one in a repeatable run."""
        sampler = self._fetchers[0].sampler
        return (
            self._fetchers[0]
            .thread.submit(
                lambda: {"rng": sampler.rng.bit_generator.state, "masses": [*sampler.masses.items()]}
            )
            .result()
        )

    def restore(self, state: dict[str, Any]) -> None:
        sampler = self._fetchers[0].sampler
        sampler.rng.bit_generator.state, sampler.masses = state["rng"], dict(state["masses"])

    def _take_feedback(self) -> dict[int, Feedback]:
        feedback, self._feedback = self._feedback, {}
        return feedback

    def _request(self, fetcher: _Fetcher, progress: int) -> Future[Fetched | None]:
        return fetcher.thread.submit(self._fetch, fetcher.sampler, self._take_feedback(), progress)

    def _fetch(self, sampler: Sampler, feedback: dict[int, Feedback], progress: int) -> Fetched | None:
        updates, batch_size = self._shape
        sample = sampler.sample(updates * batch_size, feedback)
        if sample is None:
            return None
        exponent, steps = self._replay.importance_exponent, self._replay.importance_steps
        if steps:
            exponent += (1 - exponent) * min(1, progress / steps)
        items = {name: x.reshape(*self._shape, *x.shape[1:]) for name, x in sample.chunk.items.items()}
        if "guided" in items:  # The loss gets a weight for each mark that has not run out.
            items["guided"] = np.float32(self._caution(progress)) * (items["guided"] > progress)
        block = Block(
            sample.chunk.frames,
            items,
            importance_weights(sample.probabilities.reshape(self._shape), exponent),
            self._network.draw_noise(sampler.rng, updates, 2),
        )
        with tf.device(self._network.device):
            return Fetched(sample, tf.nest.map_structure(as_tensor, block))

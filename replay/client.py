"""Samples from all shards as if they were one replay."""

from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import NamedTuple

import numpy as np

from raybow.common.items import Chunk, joined
from raybow.common.messages import WorkerLost
from raybow.common.remote import Remote
from raybow.replay.layout import Layout
from raybow.replay.protocol import Draw, Feedback, ShardRole

Shards = Mapping[int, Remote[ShardRole]]
"""The shards that are up, by index."""


class Sample(NamedTuple):
    chunk: Chunk  # not compressed, with as many rows of frames as its items could ever need
    probabilities: np.ndarray  # with which each item was really drawn
    shards: np.ndarray
    keys: np.ndarray


class Sampler:
    """Picks a shard for each draw by the masses that the shards last reported.

    Those may be a little out of date, so a draw's probability is the share that its shard was really given,
    times its share of that shard's mass. A shard that is dead or silent is left out until it answers again.
    """

    def __init__(self, layout: Layout, rng: np.random.Generator, timeout_seconds: float) -> None:
        self._layout = layout
        self.rng = rng
        self.masses: dict[int, float] = {}
        self._timeout_seconds = timeout_seconds
        self._shards: Shards = {}
        self._late: dict[int, Future[Draw]] = {}

    def connect(self, shards: Shards) -> None:
        self._shards = shards

    def sample(self, count: int, feedback: Mapping[int, Feedback]) -> Sample | None:
        """Sends the feedback along, and returns `None` if no shard has anything to give."""
        for _ in range(len(self._shards) + 2):
            masses = np.array([self.masses.get(index, 0.0) for index in self._shards])
            if not masses.any():
                self.ask({}, feedback)
                if not any(self.masses.values()):
                    return None
            else:
                shares = dict(zip(self._shards, masses / masses.sum(), strict=True))
                counts = self.rng.multinomial(count, list(shares.values()))
                draws = self.ask(dict(zip(shares, map(int, counts), strict=True)), feedback)
                if sum(len(draw.keys) for draw in draws.values()) == count:
                    return self._merge(draws, shares)
                if not draws:
                    return None
            feedback = {}
        return None

    def ask(self, counts: Mapping[int, int], feedback: Mapping[int, Feedback]) -> dict[int, Draw]:
        """One round trip to every shard, which also brings their masses up to date."""
        self._late = {index: answer for index, answer in self._late.items() if not answer.done()}
        prompt = [index for index in self._shards if index not in self._late] or list(self._shards)
        asked = {i: self._shards[i].call(ShardRole.sample, counts.get(i, 0), feedback.get(i)) for i in prompt}
        wait(asked.values(), self._timeout_seconds)
        draws = {}
        for index, answer in asked.items():
            if not answer.done():
                self._late[index] = answer
            elif not isinstance(answer.exception(), WorkerLost):
                draws[index] = answer.result()
        self.masses = {index: draw.total_mass for index, draw in draws.items()}
        return draws

    def _merge(self, draws: dict[int, Draw], shares: dict[int, float]) -> Sample:
        drawn = {index: draw for index, draw in draws.items() if len(draw.keys)}
        parts = [
            (shares[index] * d.masses / d.total_mass, np.full(len(d.keys), index), d.keys)
            for index, d in drawn.items()
        ]
        facts, item = list(map(np.concatenate, zip(*parts, strict=True))), self._layout.item
        chunks, count = [draw.chunk for draw in drawn.values() if draw.chunk], len(facts[0])
        frames, items = joined(chunks, item, self._layout.entries, count * item.most_frames)
        # Shuffled, so that every batch of a block is a fair sample of all shards. No frame moves for that.
        order = self.rng.permutation(count) if len(drawn) > 1 else slice(None)
        return Sample(
            Chunk(frames, {name: x[order] for name, x in items.items()}), *(x[order] for x in facts)
        )


def feedback_for(
    sample: Sample, priorities: np.ndarray, first_priority: float, shards: Shards
) -> dict[int, Feedback]:
    """Sorts a sample's new priorities by the shard that each item came from."""
    rows = {index: sample.shards == index for index in shards}
    return {index: Feedback(sample.keys[own], priorities[own], first_priority) for index, own in rows.items()}


def importance_weights(probabilities: np.ndarray, exponent: float) -> np.ndarray:
    """The weights of Schaul et al. (2016) for `[batches, batch]` probabilities. Each batch's largest is 1."""
    return ((probabilities.min(axis=1, keepdims=True) / probabilities) ** exponent).astype(np.float32)

"""Measures how much is gained by stepping many instances of a simulator that waits, each on a thread."""

import contextlib
import time

import numpy as np

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.make import make_batch
from raybow.common.specs.env_spec import EnvSpec

_ROUNDS, _SECONDS = 8, 1.0


def round_seconds(maker: EnvMaker, spec: EnvSpec, instances: int) -> float | None:
    """The shortest time in which all of them made a step, or `None` if they did not all work on threads."""
    masks, rng, times = spec.mask_format(), np.random.default_rng(0), list[float]()
    with (
        contextlib.suppress(Exception),
        contextlib.closing(make_batch(maker, spec, range(instances), concurrent=True)) as envs,
    ):
        steps = envs.reset()
        for _ in range(_ROUNDS):
            actions, started = masks.random(rng, steps.legal(masks)), time.perf_counter()
            steps = envs.step(actions)
            if 2 * np.count_nonzero(steps.moved) > instances:  # A reset may take no time.
                times.append(time.perf_counter() - started)
            if sum(times) > _SECONDS:
                break
        return None if envs.take_faults() else min(times)
    return None

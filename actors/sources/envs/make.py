"""Picks the kind of batch that suits an environment."""

from collections.abc import Sequence
from typing import Any

import dm_env

from raybow.actors.sources.envs.atari import AtariBatch
from raybow.actors.sources.envs.batch import EnvList
from raybow.actors.sources.envs.builder import Builder
from raybow.actors.sources.envs.protocol import BatchedEnv, Simulator
from raybow.actors.sources.envs.single import SingleSimulator
from raybow.actors.sources.envs.source import EnvSource
from raybow.common.specs.env_spec import EnvSpec


def make_batch(
    source: EnvSource,
    spec: EnvSpec,
    seeds: Sequence[int],
    first_index: int = 0,
    concurrent: bool | None = None,
) -> BatchedEnv:
    """One environment per seed, or one vector. With `concurrent=None`, those that mostly wait get threads.

    They are read as `spec` says, and their `env_index` counts from `first_index`.
    """
    if source.is_atari:
        return AtariBatch(source.name, source.kwargs, seeds)

    def make(seed: int, row: int) -> Any:
        return source.make(seed, first_index + row)

    if source.streams is not None:
        from raybow.actors.sources.envs.vector import VectorBatch

        return VectorBatch(Builder(make, seeds[:1], source.ignore), spec, source.streams)
    builder = Builder(make, seeds, source.ignore)
    if source.waits and concurrent is None:  # Sixteen of them would not be ready for minutes.
        return EnvList(builder, spec, concurrent=True, threads_may_fail=True)
    return EnvList(builder, spec, True if source.is_remote else concurrent)


def as_simulator(made: Any, spec: EnvSpec) -> Simulator:
    """`made` comes from `EnvSource.make`."""
    if isinstance(made, dm_env.Environment):
        return SingleSimulator(made, spec)
    from raybow.actors.sources.envs.vector_adapter import VectorSimulator

    return VectorSimulator(made, spec)

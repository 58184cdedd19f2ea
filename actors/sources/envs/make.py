"""Picks the kind of batch that suits an environment."""

from collections.abc import Sequence
from typing import Any

import dm_env

from raybow.actors.sources.envs.atari import AtariBatch
from raybow.actors.sources.envs.batch import EnvList
from raybow.actors.sources.envs.builder import Builder
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.protocol import BatchedEnv, Simulator
from raybow.actors.sources.envs.single import SingleSimulator
from raybow.common.specs.env_spec import EnvSpec


def make_batch(
    maker: EnvMaker,
    spec: EnvSpec,
    seeds: Sequence[int],
    first_index: int = 0,
    concurrent: bool | None = None,
) -> BatchedEnv:
    """One environment per seed, or one vector. With `concurrent=None`, those that mostly wait get threads.

    They are read as `spec` says, and their `env_index` counts from `first_index`.
    """
    if maker.is_atari:
        return AtariBatch(maker.name, maker.kwargs, seeds)

    def make(seed: int, row: int) -> Any:
        return maker.make(seed, first_index + row)

    if maker.streams is not None:
        from raybow.actors.sources.envs.vector import VectorBatch

        return VectorBatch(Builder(make, seeds[:1], maker.ignore), spec, maker.streams)
    builder = Builder(make, seeds, maker.ignore)
    if maker.waits and concurrent is None:  # Sixteen of them would not be ready for minutes.
        return EnvList(builder, spec, concurrent=True, threads_may_fail=True)
    return EnvList(builder, spec, True if maker.is_remote else concurrent)


def as_simulator(made: Any, spec: EnvSpec) -> Simulator:
    """`made` comes from `EnvMaker.make`."""
    if isinstance(made, dm_env.Environment):
        return SingleSimulator(made, spec)
    from raybow.actors.sources.envs.vector_adapter import VectorSimulator

    return VectorSimulator(made, spec)

"""The two ways in which a run opens an environment: one to learn its specs, and a batch to play."""

from collections.abc import Sequence

from raybow.actors.envs.atari import AtariBatch
from raybow.actors.envs.batch import EnvList
from raybow.actors.envs.faults import close_quietly, describe
from raybow.actors.envs.protocol import BatchedEnv
from raybow.actors.envs.reading import Sheet, read_spec
from raybow.actors.envs.source import EnvSource
from raybow.common.errors import UsageError
from raybow.common.specs import EnvSpec


def make_batch(source: EnvSource, seeds: Sequence[int], concurrent: bool | None = None) -> BatchedEnv:
    """One environment per seed. With `concurrent=None`, those that mostly wait get a thread each."""
    if source.is_atari:
        return AtariBatch(source.name, source.kwargs, seeds)
    return EnvList(source.make, seeds, True if source.is_remote else concurrent)


def probe(source: EnvSource) -> EnvSpec:
    """Makes, resets and closes one environment. Whatever goes wrong is a `UsageError`."""
    try:
        env = source.make(0)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Making the environment {source.name} failed:\n{describe(error)}") from None
    try:
        spec = read_spec(env)
        sheet = Sheet(spec, 1)
        try:
            sheet.write_reset(0, env.reset())
            problem = sheet.finish()[1].get(0)
        except Exception as error:
            problem = describe(error)
        if problem:
            raise UsageError(f"Resetting the environment {source.name} failed:\n{problem}")
        return spec
    finally:
        close_quietly(env)

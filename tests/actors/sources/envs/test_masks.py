"""Every form of mask, from every source, for a table and for values per part."""

import contextlib

import gymnasium
import numpy as np
import pytest
from part_envs import Masked

from raybow.actors.rpc.served import ServedEnvs
from raybow.actors.rpc.server import start_server
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.specs.env_spec import MASK
from toolbox import batch_of, probe

FORMS = pytest.mark.parametrize("form", ["row", "nest", "joint"])
SOURCES = pytest.mark.parametrize("source", ["method", "info", "observation"])
SPACES = pytest.mark.parametrize("space", [{"size": 3}, {"size": 70}, {"size": 3, "dial": True}], ids=str)


def play(source, form):
    """The environment fails on any action that is illegal or not of its space."""
    rng = np.random.default_rng(0)
    with contextlib.closing(batch_of(source, [0, 1])) as envs:
        assert envs.spec.mask_form == ("joint" if form == "joint" else "per part")
        masks, steps = envs.spec.mask_format(), envs.reset()
        for _ in range(30):
            legal = steps.observation[MASK].reshape(2, -1)
            steps = envs.step(masks.random(rng, legal | steps.ended[:, None] & ~steps.first[:, None]))
        assert envs.take_faults() == []


@FORMS
@SOURCES
@SPACES
def test_in_a_list(form, source, space):
    play(EnvMaker(Masked, space | {"form": form, "source": source}), form)


@FORMS
@SOURCES
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_in_a_vector(form, source, mode):
    def make():
        return gymnasium.vector.SyncVectorEnv(
            [lambda: Masked(3, form, source, True)] * 2, autoreset_mode=mode
        )

    play(EnvMaker(make, streams=2), form)


@FORMS
@SPACES
@pytest.mark.parametrize("source", ["method", "observation"])
def test_over_rpc(form, space, source):
    served = EnvMaker(Masked, space | {"form": form, "source": source})
    with start_server(ServedEnvs(served, probe(served))) as server:
        play(EnvMaker(f"rpc://{server.address}"), form)

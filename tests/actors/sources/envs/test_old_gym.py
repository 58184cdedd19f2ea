import sys
import types

import gymnasium
import numpy as np
import pytest
from coin_envs import OldCoin
from gymnasium import spaces

from raybow.actors.sources.envs.env_maker import EnvMaker


class Plain:
    """Follows the old Gym without inheriting from anything, and is cut off after two steps."""

    observation_space, action_space = spaces.Discrete(2**31), spaces.Discrete(2)

    def seed(self, seed):
        self.shown = seed

    def reset(self):
        self.time = 0
        return self.shown

    def step(self, action):
        self.time += 1
        return self.time, 1, self.time == 2, {"TimeLimit.truncated": action == 1}


class Wrapper:
    """As the old Gym's: it takes any keyword."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self, **kwargs):
        return self.env.reset(**kwargs)


@pytest.mark.parametrize("make", [Plain, lambda: Wrapper(Plain())])
@pytest.mark.parametrize(("action", "discount"), [(0, 0), (1, 1)])
def test_it_is_seeded_apart_and_only_a_time_limit_bootstraps(make, action, discount):
    env = EnvMaker(make).make(77)
    assert env.reset().observation == 77
    assert [(step.last(), step.discount) for step in (env.step(action), env.step(action))] == [
        (False, 1),
        (True, discount),
    ]
    env.close()


def test_a_registered_one_gets_its_time_limit_and_its_seed(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("OldCoin-v0", OldCoin, max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    def episode(seed):
        env = EnvMaker(spec.id).make(seed)
        steps = [env.reset(), *(env.step(0) for _ in range(9))]
        assert (steps[-1].last(), steps[-1].discount) == (True, 1)
        return [step.observation.item() for step in steps]

    assert episode(1) == episode(1) != episode(2)


def test_an_id_of_the_old_package_is_made_by_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym", types.SimpleNamespace(make=lambda name: Plain()))
    monkeypatch.setitem(sys.modules, "gym.envs.registration", types.SimpleNamespace(registry={"Plain-v0": 0}))
    assert EnvMaker("Plain-v0").make(5).reset().observation == 5


def test_an_observation_that_is_a_pair_is_not_taken_for_one_with_its_info():
    class Pair(Plain):
        observation_space = spaces.Tuple([spaces.Discrete(3), spaces.Dict(x=spaces.Discrete(3))])

        def reset(self):
            return 1, {"x": 2}

    np.testing.assert_equal(EnvMaker(Pair).make(0).reset().observation, (1, {"x": 2}))

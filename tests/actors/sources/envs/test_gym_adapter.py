import copy

import gymnasium
import numpy as np
import pytest
from absl.testing import absltest
from dm_env import test_utils
from gymnasium import spaces

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.gym_adapter import GymnasiumEnv
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.envs.survey import survey
from raybow.common.errors import UsageError
from toolbox import probe

EVERYTHING = spaces.Dict(
    box=spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    flags=spaces.Box(0, 1, (3,), bool),
    nested=spaces.Tuple([spaces.Discrete(4), spaces.Dict(shifted=spaces.Discrete(3, start=-5))]),
    several=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    bits=spaces.MultiBinary([2, 2]),
)


class Sampler(gymnasium.Env):
    """Shows samples of its space, notes its actions, and ends at the third step."""

    def __init__(self, observations=EVERYTHING, actions=None, ending=(True, False)):
        self.observation_space = copy.deepcopy(observations)
        self.action_space = spaces.Discrete(3, start=5) if actions is None else actions
        self.ending = ending
        self.seeds, self.actions = [], []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        self.time += 1
        return (
            self.observation_space.sample(),
            np.array([2]),
            *(self.ending if self.time == 3 else (0, 0)),
            {},
        )


class TestContractOfEverySpace(test_utils.EnvironmentTestMixin, absltest.TestCase):
    def make_object_under_test(self):
        return GymnasiumEnv(Sampler(), seed=0)


class TestContractOfCartPole(test_utils.EnvironmentTestMixin, absltest.TestCase):
    def make_object_under_test(self):
        return EnvMaker("CartPole-v1").make(0)


class TestContractOfBlackjack(test_utils.EnvironmentTestMixin, absltest.TestCase):
    def make_object_under_test(self):
        return EnvMaker("Blackjack-v1").make(0)


@pytest.mark.parametrize(("ending", "discount"), [((True, False), 0), ((False, True), 1), ((True, True), 0)])
def test_only_a_time_limit_bootstraps(ending, discount):
    env = GymnasiumEnv(Sampler(ending=ending), seed=0)
    env.reset()
    steps = [env.step(5) for _ in range(3)]
    assert [(s.last(), s.reward, s.discount) for s in steps] == [
        (False, 2, 1),
        (False, 2, 1),
        (True, 2, discount),
    ]


def test_only_the_first_reset_is_seeded():
    inner = Sampler()
    env = GymnasiumEnv(inner, seed=11)
    for _ in range(9):
        env.step(5)
    assert inner.seeds == [11, None, None]


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=5), 3),
        (spaces.Box(-2, 2, (), np.int64), 5),
        (spaces.Box(-1, 1, (2,), np.int8), 9),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), 6),
        (spaces.MultiBinary(3), 8),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiBinary(2)), 8),
        (spaces.Tuple([spaces.Discrete(2, start=1), spaces.Discrete(3)]), 6),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Casting input")
def test_the_environment_gets_each_of_its_own_actions(space, count):
    inner = Sampler(actions=space, ending=(False, False))
    batch = make_batch(EnvMaker(lambda: inner), probe(EnvMaker(lambda: Sampler(actions=space))), [0])
    batch.reset()
    for action in range(batch.spec.actions.count):
        batch.step(np.array([action]))
    assert all(space.contains(action) for action in inner.actions)
    assert len(set(map(repr, inner.actions))) == len(inner.actions) == count


@pytest.mark.parametrize(
    "space",
    [spaces.Text(5), spaces.OneOf([spaces.Discrete(2), spaces.Discrete(3)])],
)
def test_spaces_that_are_no_arrays_or_sets_are_left_out_by_name(space):
    observations = spaces.Dict(fine=spaces.Discrete(2), outer=spaces.Dict(odd=space))
    *_, found = survey(EnvMaker(lambda: Sampler(observations)))
    assert [entry.name for entry in found.spec.entries] == ["fine"]
    assert found.left_out == {"outer.odd": f"is a {type(space).__name__} space"}
    with pytest.raises(
        UsageError, match=f"no entry to learn from. 'observation' is a {type(space).__name__}"
    ):
        probe(EnvMaker(lambda: Sampler(space)))


def test_unbounded_actions_are_refused_by_name():
    with pytest.raises(UsageError, match="'throttle' is unbounded"):
        probe(EnvMaker(lambda: Sampler(actions=spaces.Dict(throttle=spaces.Box(0, np.inf, ())))))


def test_a_step_of_no_known_form_is_named():
    inner = Sampler(spaces.Box(0, 1, (2,)))
    inner.step = lambda action: (np.zeros(2), 0.0, False)
    env = GymnasiumEnv(inner, seed=0)
    env.reset()
    with pytest.raises(UsageError, match="terminated, truncated"):
        env.step(5)

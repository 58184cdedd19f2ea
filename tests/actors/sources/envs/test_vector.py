import gymnasium
import numpy as np
import pytest
from coin_envs import MaskInfo, MaskMethod, coin_vector
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.make import make_batch
from raybow.common.errors import RunError
from raybow.common.specs.env_spec import MASK
from toolbox import probe


class Counter(gymnasium.Env):
    """Counts its steps. Episodes last `length` steps, and those of an even length are cut off."""

    observation_space = spaces.Dict(time=spaces.Box(0, 9, ()), action=spaces.Discrete(6))
    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"time": np.float32(0), "action": 0}, {}

    def step(self, action):
        self.time += 1
        ended, cut = self.time == self.length, self.length % 2 == 0
        shown = {"time": np.float32(self.time), "action": 3 * action[0] + action[1]}
        return shown, 10.0 * self.time, ended and not cut, ended and cut, {}


class Homemade(gymnasium.vector.VectorEnv):
    """Two streams in one array that it reuses. It resets in the step that ends, and does not declare that."""

    num_envs, single_observation_space, single_action_space = 2, spaces.Box(0, 9, ()), spaces.Discrete(2)

    def __init__(self, final_key):
        self.time, self.final_key = np.zeros(2, np.float32), final_key

    def reset(self, *, seed=None, options=None):
        self.time[:] = 0
        return self.time, {}

    def step(self, actions):
        self.time += 1
        ended, info = self.time == [2, 3], {self.final_key: self.time.copy()}
        self.time[ended] = 0
        return self.time, np.ones(2), np.zeros(2, bool), ended, info


def batch_of(make, streams):
    source = EnvMaker(make, streams=streams)
    batch = make_batch(source, probe(source), [0])
    return batch, batch.reset()


def transitions(batch, steps, name, count):
    """For each stream: (observation, reward, discount, next observation) of every action that it played."""
    found = [[] for _ in range(batch.size)]
    for _ in range(count):
        before, steps = steps.observation[name], batch.step(np.ones(batch.size, int))
        after = steps.observation[name].copy()
        if steps.final is not None:
            after[steps.ended] = steps.final[name]
        for row in np.flatnonzero(steps.moved):
            found[row].append((before[row], steps.reward[row], steps.discount[row], after[row]))
    return found


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_mode_gives_the_streams_own_transitions(mode):
    members = [lambda: Counter(2), lambda: Counter(3)]
    batch, steps = batch_of(lambda: SyncVectorEnv(members, copy=False, autoreset_mode=mode), 2)
    cut, ending = transitions(batch, steps, "time", 9)
    assert cut[:6] == [(0, 10, 1, 1), (1, 20, 1, 2)] * 3
    assert ending[:6] == [(0, 10, 1, 1), (1, 20, 1, 2), (2, 30, 0, 3)] * 2
    batch.reset()
    assert batch.step(np.array([4, 5])).observation["action"].tolist() == [4, 5]
    assert not batch.take_faults()


def test_a_homemade_vector_is_known_by_its_final_observations():
    batch, steps = batch_of(lambda: Homemade("final_obs"), 2)
    assert transitions(batch, steps, "observation", 4)[0] == [(0, 1, 1, 1), (1, 1, 1, 2)] * 2


def less_a_half(vector):
    return gymnasium.wrappers.vector.TransformReward(vector, lambda rewards: rewards - 0.5)


@pytest.mark.parametrize("mode", [*AutoresetMode, "undeclared"])
def test_a_wrapper_of_rewards_changes_only_the_rewards_of_actions(mode):
    def make():
        if mode != "undeclared":
            return less_a_half(SyncVectorEnv([lambda: Counter(2)] * 2, autoreset_mode=mode))
        vector, inner = gymnasium.vector.VectorEnv(), SyncVectorEnv([lambda: Counter(2)] * 2)
        for name in ("num_envs", "single_observation_space", "single_action_space", "reset", "step"):
            setattr(vector, name, getattr(inner, name))
        return less_a_half(vector)

    batch, steps = batch_of(make, 2)
    assert transitions(batch, steps, "time", 6)[0][:4] == [(0, 9.5, 1, 1), (1, 19.5, 1, 2)] * 2
    assert not any(steps.reward[~steps.moved].any() for steps in map(batch.step, np.ones((6, 2), int)))


@pytest.mark.parametrize("wrapped", [lambda vector: vector, less_a_half])
def test_a_vector_that_hides_when_it_resets_stops_the_run(wrapped):
    batch, _ = batch_of(lambda: wrapped(Homemade("other")), 2)
    with pytest.raises(RunError, match="autoreset_mode"):
        for _ in range(100):
            batch.step(np.zeros(2, int))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [MaskInfo, MaskMethod])
def test_the_members_masks_are_read(mode, kind):
    def member():
        return gymnasium.wrappers.TimeLimit(kind(), 3)

    batch, steps = batch_of(lambda: coin_vector(mode, member, 4), 4)
    for _ in range(20):
        assert (steps.observation[MASK].sum(axis=1) == 2).all()
        steps = batch.step(steps.observation[MASK].argmax(axis=1))
        if steps.final is not None:  # Once a member has been reset, only its info can tell.
            unknown = kind is MaskMethod and mode == AutoresetMode.SAME_STEP
            assert (steps.final[MASK].sum(axis=1) == (0 if unknown else 2)).all()
    assert not batch.take_faults()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_member_need_not_give_a_mask_once_its_episode_is_over(mode):
    batch, steps = batch_of(lambda: coin_vector(mode, MaskMethod, 2), 2)
    for _ in range(25):
        steps = batch.step(steps.observation[MASK].argmax(axis=1))
    assert not batch.take_faults()


@pytest.mark.parametrize(
    "masks",
    [
        (np.array([[1, 0], [0, 1]]), np.array([[0, 1], [0, 1]])),
        [np.array([1, 0, 0, 1]), np.array([0, 1, 0, 1])],
        np.array([[1, 0, 0, 1], [0, 1, 0, 1]]),
    ],
)
def test_a_vectors_masks_may_come_by_part_or_by_stream(masks):
    class Masked(Homemade):
        single_action_space = spaces.MultiDiscrete([2, 2])

        def reset(self, *, seed=None, options=None):
            return super().reset()[0], {"action_mask": masks}

    _, steps = batch_of(lambda: Masked("final_obs"), 2)
    assert np.argwhere(steps.observation[MASK]).tolist() == [[0, 1], [1, 3]]


def test_a_fault_rebuilds_the_whole_vector_and_ends_no_episode():
    class Tripping(Counter):
        def step(self, action):
            assert tuple(action) != (1, 2), "tripped"
            return super().step(action)

    batch, _ = batch_of(lambda: SyncVectorEnv([lambda: Tripping(5)] * 2), 2)
    assert batch.step(np.array([0, 0])).moved.all()
    steps = batch.step(np.array([0, 5]))
    assert (steps.first.all(), steps.ended.any(), steps.observation["time"].tolist()) == (True, False, [0, 0])
    (fault,) = batch.take_faults()
    assert "tripped" in fault

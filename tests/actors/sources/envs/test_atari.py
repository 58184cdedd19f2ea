import numpy as np
import pytest
from absl.testing import absltest
from dm_env import StepType, test_utils

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.errors import UsageError
from toolbox import batch_of, probe

FIRST, MID, LAST = StepType


def frames(steps, row=0):
    return np.array([step.observation["observation"][row] for step in steps])


def test_a_time_limit_bootstraps_from_the_real_final_frame():
    def play(**kwargs):
        batch = batch_of(EnvMaker("ALE/Freeway-v5", kwargs), [3])
        return [batch.reset()] + [batch.step(np.array([0])) for _ in range(7)]

    cut, whole = play(max_num_frames_per_episode=20), play()
    assert [step.step_type[0] for step in cut] == [FIRST, MID, MID, MID, MID, LAST, FIRST, MID]
    assert cut[5].discount[0] == 1
    assert np.array_equal(frames(cut[:6]), frames(whole[:6]))
    assert (frames(cut)[5] != frames(cut)[[4, 6]]).any(axis=(1, 2)).all()
    assert (frames(cut).shape, frames(cut).dtype) == ((8, 84, 84), np.uint8)


def test_a_game_lasts_all_its_lives_and_pays_unclipped():
    env = EnvMaker("ALE/SpaceInvaders-v5").make(0)
    assert env.action_spec().num_values == 6
    steps = [env.reset()]
    while not steps[-1].last():
        steps.append(env.step(1))
    assert steps[-1].discount == 0
    assert max(step.reward for step in steps[1:]) >= 10
    assert len(steps) > 400


def test_a_time_limit_resets_its_own_row_only():
    # Without fire, Breakout's ball never comes, so the second row's game lasts until the limit.
    batch = batch_of(EnvMaker("ALE/Breakout-v5", {"max_num_frames_per_episode": 800}), [1, 2])
    types = np.array([batch.step(np.array([1, 0])).step_type for _ in range(270)])
    assert np.flatnonzero(types[:, 1] != MID).tolist() == [0, 200, 201]
    _, lost, restarted, lost_again, *_ = np.flatnonzero(types[:, 0] != MID)
    assert lost + 1 == restarted < 200 < 201 < lost_again


def test_sticky_actions_follow_each_environments_seed():
    batch = batch_of(EnvMaker("ALE/Pong-v5"), [1, 2**31 - 1, 1])
    steps = [batch.reset()] + [batch.step(np.full(3, 2 + time % 2)) for time in range(60)]
    assert np.array_equal(frames(steps, 0), frames(steps, 2))
    assert not np.array_equal(frames(steps, 0), frames(steps, 1))


def test_kwargs_override_the_options():
    spec = probe(EnvMaker("ALE/Pong-v5", {"grayscale": False, "img_height": 42, "full_action_space": True}))
    assert (spec.entries[0].shape, spec.actions.count) == ((42, 84, 3), 18)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"frame_skip": 2}, "Did you mean 'frameskip'"),
        ({"stack_num": 4}, "does not take"),
        ({"img_width": 0}, "whole number from 1"),
        ({"maxpool": "no"}, "true or false"),
        ({"repeat_action_probability": 25}, "from 0 to 1"),
    ],
)
def test_bad_options_are_refused(kwargs, message):
    with pytest.raises(UsageError, match=message):
        probe(EnvMaker("ALE/Pong-v5", kwargs))


class TestContract(test_utils.EnvironmentTestMixin, absltest.TestCase):
    def make_object_under_test(self):
        return EnvMaker("ALE/Pong-v5", {"max_num_frames_per_episode": 40}).make(0)


@pytest.mark.parametrize("option", ["episodic_life", "life_loss_info"])
def test_a_lost_life_ends_the_return_that_is_learnt_and_not_the_game(option):
    def play(**kwargs):
        batch = batch_of(EnvMaker("ALE/Breakout-v5", kwargs), [1])
        return [batch.step(np.array([1])) for _ in range(200)]

    by_lives, whole = play(**{option: True}), play()
    assert np.array_equal(frames(by_lives), frames(whole))
    types = [step.step_type[0] for step in whole]
    assert [step.step_type[0] for step in by_lives] == types
    game = slice(types.index(LAST) + 2)
    assert [sum(step.discount[0] == 0 for step in steps[game]) for steps in (by_lives, whole)] == [5, 1]

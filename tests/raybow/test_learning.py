"""The whole system, inline, on environments whose values are known."""

import numpy as np
import pytest

import raybow
from toolbox import SMALL, metrics, status
from toy_envs import Chain, Flaky, Forbidden, Gamble, Payday, Quiz

pytestmark = pytest.mark.learning


def learn(tmp_path, env, settings, steps=4_000):
    run = raybow.train(env=env, steps=steps, out=tmp_path / "run", inline=True, overrides=SMALL | settings)
    return raybow.load_policy(run.directory, "latest")


@pytest.mark.parametrize("env", [Payday, Flaky])
def test_neither_a_time_limit_nor_a_crash_is_an_ending(tmp_path, env):
    policy = learn(tmp_path, env, {"agent.discount": 0.5})
    np.testing.assert_allclose([policy.q_values([x]) for x in (0, 1)], 4, rtol=0.05)
    assert (status(tmp_path / "run")["env_faults"] > 0) == (env is Flaky)


@pytest.mark.parametrize(
    ("scale", "settings"),
    [
        (0.001, {}),
        (1, {"learner.precision": "bfloat16"}),
        (1_000, {"replay.shards": 2, "actors.count": 2, "replay.first_priorities": "actor"}),
        (1, {"agent.head": "categorical", "agent.noisy": True}),
        (1, {"agent.noisy": False, "agent.dueling": False, "agent.double": False, "agent.n_step": 1}),
        (0.001, {"agent.head": "quantile"}),
        (1_000, {"agent.head": "quantile", "replay.first_priorities": "actor"}),
        (1_000, {"agent.head": "scalar", "replay.priority_exponent": 0}),
    ],
)
def test_values_are_learnt_at_any_scale_and_with_parts_switched_off(tmp_path, scale, settings):
    policy = learn(tmp_path, Chain, {"agent.discount": 0.9, "env.kwargs": {"scale": scale}} | settings, 6_000)
    for state in range(4):
        true = Chain.values(state, 0.9)
        np.testing.assert_allclose(
            policy.q_values(Chain.observe(state)) / scale, true, atol=0.05 * true.max()
        )
        assert policy.act(Chain.observe(state)) == 6


@pytest.mark.parametrize("head", ["hl_gauss", "categorical", "quantile"])
def test_the_support_grows_far_past_any_return_of_the_warm_up(tmp_path, head):
    policy = learn(
        tmp_path, Payday, {"agent.head": head, "agent.discount": 0.95, "env.kwargs": {"pay": -50.0}}, 10_000
    )
    np.testing.assert_allclose(policy.q_values([0]), -1_000, rtol=0.05)
    assert metrics(tmp_path / "run", "train")[-1]["clipped_share"] < 0.01


def test_fixed_bounds_that_clip_get_a_warning_with_the_share(tmp_path, capsys):
    learn(tmp_path, Payday, {"agent.v_min": -1, "agent.v_max": 1}, 1_000)
    assert "Warning: 100% of the targets' mass is clipped" in capsys.readouterr().out


@pytest.mark.parametrize("head", ["hl_gauss", "categorical", "quantile"])
def test_priorities_do_not_bias_a_gamble(tmp_path, head):
    settings = {"agent.head": head, "agent.batch_size": 128, "replay.samples_per_insert": 64}
    policy = learn(tmp_path, Gamble, settings)
    np.testing.assert_allclose(policy.q_values(0), [1, 0.8], rtol=0.05)


def test_masks_hold_in_acting_in_the_target_and_in_the_loaded_policy(tmp_path):
    policy = learn(tmp_path, Forbidden, {"agent.discount": 1, "agent.n_step": 1})
    np.testing.assert_allclose(policy.q_values(Forbidden.observe(0)), [-4, -4, 6], rtol=0.05)
    np.testing.assert_allclose(policy.q_values(Forbidden.observe(1))[:2], [-6, -4], rtol=0.05)
    assert [policy.act(Forbidden.observe(time)) for time in (0, 1)] == [1, 0]
    assert policy.act(Forbidden.observe(0) | {"action_mask": [1, 0, 0]}) == -1
    assert status(tmp_path / "run")["env_faults"] == 0


def test_an_end_that_cannot_be_foreseen_hides_neither_the_best_action_nor_the_mean_return(tmp_path):
    policy, env = learn(tmp_path, Quiz, {"agent.discount": 1}, 8_000), Quiz()
    boards = [env.reset(seed=seed)[0] for seed in range(100)]
    assert np.mean([policy.act(board) == board[1, 2, 0] for board in boards]) > 0.97
    assert np.mean([policy.q_values(board).max() for board in boards]) == pytest.approx(5.5, rel=0.1)

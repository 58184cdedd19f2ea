"""Simulators as people write them are learnt as they are, inline."""

import json

import coin_envs as coins
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode

import raybow
from toolbox import SMALL, status
from toy_envs import Payday

pytestmark = pytest.mark.learning

IMAGES = {"agent.learning_rate": 5e-4, "eval.period_steps": 10_000, "actors.chunk_steps": 16}


def train(tmp_path, env, settings=None, steps=2_500, **kwargs):
    settings = SMALL | {"agent.discount": 0.5, "env.kwargs": kwargs} | (settings or {})
    run = raybow.train(env=env, steps=steps, out=tmp_path / "run", inline=True, overrides=settings)
    assert status(run.directory)["env_faults"] == 0
    return run.directory


def fresh_return(directory, env):
    score = raybow.evaluate(directory, env=env, episodes=30, checkpoint="latest")
    assert not score.faults
    return score.mean


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (coins.OldCoin, {}),
        (coins.NoLastObservation, {}),
        (coins.Board, {}),
        (coins.Board, {"side": 3, "wall": 255}),
        (coins.Sensor, {"sentinel": 9999}),
        (coins.Sensor, {"sentinel": -1e6}),
        (coins.Sensor, {"sentinel": coins.FLOAT32_MAX}),
        (coins.TimeStamp, {"declared": "float32"}),
    ],
)
def test_the_coin_task_is_solved(tmp_path, capsys, env, kwargs):
    assert fresh_return(train(tmp_path, env, **kwargs), env) == 10
    assert "Warning" not in capsys.readouterr().out


def test_a_cue_at_the_edge_of_a_large_image_is_learnt(tmp_path):
    assert fresh_return(train(tmp_path, coins.EdgeCue, IMAGES, 1_500, side=64, axis=1), coins.EdgeCue) == 10


@pytest.mark.parametrize(
    ("env", "warning"), [(coins.Talkative, "'mission' is a Text"), (coins.Fractions, "as floats")]
)
def test_the_coin_task_is_solved_with_one_warning(tmp_path, capsys, env, warning):
    assert fresh_return(train(tmp_path, env), env) == 10
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "Warning" in line]
    assert warning in line


def test_a_time_stamp_keeps_its_digits_in_the_policy_and_in_its_export(tmp_path):
    directory = train(tmp_path, coins.TimeStamp)
    assert fresh_return(directory, coins.TimeStamp) == 10
    export = raybow.export(directory, "onnx", tmp_path / "policy.onnx", checkpoint="latest")
    assert json.loads(export.description.read_text())["inputs"]["observation"]["dtype"] == "float64"
    stamps = {"observation": 1.7e9 + np.array([[-30.0], [30.0]])}
    assert onnxruntime.InferenceSession(export.path).run(["action"], stamps)[0].tolist() == [0, 1]


@pytest.mark.parametrize("env", [coins.wrapped_mask_method, coins.MaskInfo])
def test_no_illegal_action_is_played_and_the_values_are_unbiased(tmp_path, env):
    directory = train(tmp_path, env, {"agent.discount": 0})
    assert fresh_return(directory, env) == 10
    policy = raybow.load_policy(directory, "latest")
    np.testing.assert_allclose(policy.q_values([1], mask=[1] * 4), [0, 1, 0, 1], atol=0.05)
    assert [policy.act([1], mask=mask) for mask in ([1, 1, 1, 0], [1, 0, 1, 1], [0, 0, 1, 0])] == [1, 3, 2]


def test_a_time_limit_without_a_final_mask_does_not_bootstrap_from_an_illegal_action(tmp_path):
    policy = raybow.load_policy(train(tmp_path, coins.Toll), "latest")
    values = [policy.q_values([side], np.arange(3) == side)[side] for side in (0, 1)]
    np.testing.assert_allclose(values, [-10 / 3, -14 / 3], rtol=0.05)


class Countdown(coins.Coin):
    """Also shows the steps that are left, which decide the values."""

    observation_space = coins.spaces.Box(0, 10, (2,))

    def show(self):
        return np.float32([self.cue, min(10 - self.time, 3)])


def test_a_wide_gap_stays_exact_long_after_all_is_learnt(tmp_path):
    """The time baseline leaves the head one value for all states, and so no error to take its scale from."""
    policy = raybow.load_policy(train(tmp_path, Countdown, {"agent.n_step": 1}, 16_000), "latest")
    np.testing.assert_allclose(
        [policy.q_values([0, left]) for left in (1, 2)], [[1, 0], [1.5, 0.5]], atol=0.03
    )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_is_learnt_with_exact_values(tmp_path, mode):
    """A step across a reset would spoil them."""

    def make():
        return coins.coin_vector(mode, Countdown)

    directory = train(tmp_path, make, {"agent.n_step": 1}, 4_000)
    assert fresh_return(directory, make) == 10
    policy = raybow.load_policy(directory, "latest")
    np.testing.assert_allclose(
        [policy.q_values([0, left]) for left in (1, 2)], [[1, 0], [1.5, 0.5]], atol=0.075
    )


def test_a_vector_bootstraps_from_the_true_final_observation_at_a_time_limit(tmp_path):
    class Sinking(Payday):
        """Pays 2 on the first step and nothing later, so an episode's first observation is worth more."""

        def step(self, action):
            self.time += 1
            return np.float32([1]), 2.0 * (self.time == 1), False, self.time == 2, {}

    directory = train(tmp_path, lambda: coins.coin_vector(AutoresetMode.SAME_STEP, Sinking))
    policy = raybow.load_policy(directory, "latest")
    np.testing.assert_allclose([policy.q_values([x]) for x in (0, 1)], [[2, 2], [0, 0]], atol=0.1)

"""Whole runs with `network.memory`."""

import json

import coin_envs as coins
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from memory_envs import Busy, Delay

import raybow
from raybow.settings.resolve import resolve
from raybow.store.checkpoints import Checkpoints
from toolbox import metrics, status, untrained_run
from toy_envs import Signpost

MEMORY = {"network.memory": 16, "network.hidden": [32], "replay.min_size": 500, "eval.episodes": 8}


@pytest.mark.parametrize(("delay", "steps"), [(0, 32), (50, 80), (150, 208), (100_000, 128)])
def test_a_sequence_holds_a_whole_episode_unless_that_is_long(delay, steps):
    agent = resolve(None, Delay, {"network.memory": 8, "env.kwargs.delay": delay}).config.agent
    assert (agent.sequence_steps, agent.burn_in_steps, agent.sequence_period_steps) == (
        steps,
        steps // 4,
        steps // 4,
    )


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"agent.sequence_steps": 20, "agent.burn_in_steps": 20}, "must hold agent.burn_in_steps"),
        ({"agent.burn_in_steps": 500}, "must hold agent.burn_in_steps"),
        ({"replay.capacity": 2_000, "agent.batch_size": 64}, "cannot hold one batch"),
        ({"replay.capacity": 1_000}, "cannot hold one chunk"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(settings, complaint):
    with pytest.raises(raybow.UsageError, match=complaint):
        resolve(None, Delay, MEMORY | settings)


def test_two_policies_from_one_file_have_a_state_each(tmp_path):
    run, observation = untrained_run(tmp_path / "run", Delay, MEMORY), np.float32([1, 0])
    one = raybow.load_policy(run)
    fresh = one.q_values(observation)
    one.act(observation)
    other = raybow.load_policy(run)
    assert (one.q_values(observation) != fresh).all()
    np.testing.assert_array_equal(other.q_values(observation), fresh)


def test_a_policy_and_its_exports_carry_the_state_through_an_episode(tmp_path):
    run = untrained_run(tmp_path / "run", Busy, MEMORY | {"network.memory": 5, "agent.head": "quantile"})
    policy, env = raybow.load_policy(run), Busy()
    export = raybow.export(run, "onnx", tmp_path / "policy.onnx")
    raybow.export(run, "savedmodel", tmp_path / "model")
    description, session = (
        json.loads(export.description.read_text()),
        onnxruntime.InferenceSession(export.path),
    )
    model = tf.saved_model.load(str(tmp_path / "model"))
    assert list(description["inputs"]) == ["board", "state_input", "action_mask", "state"]
    assert list(description["outputs"]) == ["q_values", "action", "next_state"]
    for seed in range(3):
        policy.reset()
        (observation, info), ended = env.reset(seed=seed), False
        state = np.zeros([1, description["inputs"]["state"]["shape"][1]], np.float32)
        while not ended:
            inputs = {"board": observation["board"][None], "state_input": observation["state"][None]}
            inputs |= {"state": state, "action_mask": info["action_mask"][None]}
            values, action, state = session.run(None, inputs)
            np.testing.assert_allclose(
                model.signatures["serving_default"](**inputs)["next_state"], state, atol=1e-4
            )
            for _ in range(2):
                np.testing.assert_allclose(
                    policy.q_values(observation, info["action_mask"]), values[0], atol=1e-3
                )
            assert policy.act(observation, info["action_mask"]) == action[0]
            observation, _, ended, _, info = env.step(action[0])


@pytest.mark.learning
def test_stopping_and_resuming_gives_the_same_state_as_not_stopping(tmp_path):
    settings = MEMORY | {"actors.envs_per_actor": 4, "replay.shards": 2, "replay.first_priorities": "actor"}
    for name, steps in (("stopped", 1_200), ("straight", 2_400)):
        raybow.train(env=Signpost, steps=steps, out=tmp_path / name, inline=True, overrides=settings)
    with pytest.raises(raybow.UsageError, match=r"network\.memory cannot change"):
        raybow.resume(tmp_path / "stopped", env=Signpost, steps=2_400, overrides={"network.memory": 8})
    assert raybow.resume(tmp_path / "stopped", env=Signpost, steps=2_400, inline=True).updates > 0
    ours, theirs = (Checkpoints(tmp_path / name).open(pytest.fail) for name in ("stopped", "straight"))
    np.testing.assert_equal(ours.part("learner").arrays, theirs.part("learner").arrays)
    assert len(metrics(tmp_path / "stopped", "warmup")) == 1


@pytest.mark.learning
@pytest.mark.parametrize("memory", [16, 0])
def test_a_cue_is_remembered_with_exact_values_and_without_memory_is_not(tmp_path, memory):
    settings = MEMORY | {"network.memory": memory, "agent.discount": 0.9, "exploration.decay_steps": 5_000}
    steps = 40_000 if memory else 5_000
    run = raybow.train(env=Delay, steps=steps, out=tmp_path / "run", inline=True, overrides=settings)
    score = raybow.evaluate(run.directory, env=Delay, episodes=200, checkpoint="latest")
    assert score.mean == (1 if memory else pytest.approx(0.5, abs=0.1))
    policy, env = raybow.load_policy(run.directory, "latest"), Delay()
    for seed in range(4 if memory else 0):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for left in reversed(range(6)):
            true = [0.9**left] * 2 if left else np.eye(2)[env.cue]
            np.testing.assert_allclose(policy.q_values(observation), true, atol=0.05 * max(true))
            observation, *_ = env.step(policy.act(observation))


@pytest.mark.learning
def test_it_goes_with_vectors_masks_large_images_and_a_users_torso_on_ray(tmp_path):
    class Picture(coins.MaskInfo, coins.EdgeCue):
        pass

    def make():
        return coins.coin_vector("SameStep", lambda: Picture(36), 4)

    (tmp_path / "torso.py").write_text("import keras\nmake = lambda: keras.layers.Conv2D(4, 12, 12)")
    settings = MEMORY | {
        "network.torso": f"{tmp_path}/torso.py:make",
        "agent.head": "scalar",
        "agent.discount": 0.5,
    }
    settings |= {"agent.learning_rate": 2e-3, "replay.capacity": 10_000}
    run = raybow.train(env=make, steps=6_000, out=tmp_path / "run", overrides=settings)
    assert status(run.directory)["env_faults"] == 0
    assert raybow.evaluate(run.directory, env=make, episodes=20).mean == 10

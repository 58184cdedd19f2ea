"""Whole runs, inline, on what users bring: nested observations, their own torso, a server, or faults."""

import re

import numpy as np
import pytest

import raybow
from raybow.store.checkpoints import Checkpoints
from toolbox import ROOT, SMALL, Command, status, wait_for
from toy_envs import Dashboard, Poisonous, Signpost

TORSOS = """
import keras

def plain(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(7, activation="tanh")])

def with_code():
    return keras.layers.Lambda(lambda x: 2 * x)

def no_layer():
    return 5
"""


@pytest.mark.learning
def test_every_entry_of_a_nested_observation_is_learnt_from(tmp_path):
    settings = SMALL | {"network.hidden": [64], "agent.noisy_hidden": False, "exploration.epsilon_end": 1}
    run = raybow.train(env=Dashboard, steps=5_000, out=tmp_path / "run", inline=True, overrides=settings)
    policy, env = raybow.load_policy(run.directory, "latest"), Dashboard()
    assert [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(40)] == [3] * 40


def test_a_keras_torso_is_trained_and_loads_without_its_file(tmp_path):
    file = tmp_path / "torsos.py"
    file.write_text(TORSOS)
    settings = SMALL | {"network.torso": f"{file}:plain"}
    run = raybow.train(env=Signpost, steps=1_000, out=tmp_path / "run", inline=True, overrides=settings)
    file.write_text(TORSOS.replace("Dense(7", "Dense(8"))
    with pytest.raises(raybow.UsageError, match=r"network\.torso .* does not fit"):
        raybow.resume(run.directory, env=Signpost, steps=2_000)
    file.unlink()
    policy = raybow.load_policy(run.directory)
    assert [policy.act(sign) for sign in (0, 1)] == [0, 1]
    moment = Checkpoints(run.directory).open(pytest.fail).part("learner").arrays["adam/v/torso/0"]
    assert moment.shape == (1, 7)
    assert moment.all()


def test_a_torso_with_code_loads_only_when_the_user_names_it(tmp_path):
    file = tmp_path / "torsos.py"
    file.write_text(TORSOS)
    with pytest.raises(raybow.UsageError, match="must return a Keras layer"):
        raybow.train(env=Signpost, out=tmp_path / "run", overrides={"network.torso": f"{file}:no_layer"})
    settings = SMALL | {"network.torso": f"{file}:with_code"}
    run = raybow.train(env=Signpost, steps=10, out=tmp_path / "run", inline=True, overrides=settings)
    with pytest.raises(raybow.UsageError, match="never runs code"):
        raybow.load_policy(run.directory)
    assert raybow.load_policy(run.directory, torso=f"{file}:with_code").q_values(0).shape == (2,)


@pytest.mark.learning
def test_catch_is_learnt_through_a_server_in_another_process(tmp_path):
    words = [
        "serve",
        ROOT / "examples/catch.py:Catch",
        "--port",
        0,
        "--set",
        "env.kwargs={rows: 5, columns: 5}",
    ]
    with Command(tmp_path / "server", *words) as server:
        address = wait_for(lambda: re.search(r"rpc://127\.0\.0\.1:\d+", server.output))[0]
        settings = SMALL | {
            "network.hidden": [64],
            "stop.return": 1,
            "eval.episodes": 48,
            "eval.period_steps": 1_000,
        }
        run = raybow.train(env=address, steps=15_000, out=tmp_path / "run", inline=True, overrides=settings)
        server.process.terminate()
        assert server.end() == 143
    assert run.eval_return == 1


def test_a_simulator_that_pays_nan_stops_the_run_and_poisons_nothing(tmp_path):
    with pytest.raises(raybow.RunError, match=r"(?i)reward.*nan"):
        raybow.train(env=Poisonous, out=tmp_path / "run", inline=True, overrides=SMALL)
    assert status(tmp_path / "run")["state"] == "failed"
    assert np.isfinite(raybow.load_policy(tmp_path / "run").q_values(0)).all()


def test_a_learner_that_diverges_stores_nothing_of_it(tmp_path):
    settings = SMALL | {"agent.learning_rate": 1e30, "checkpoint.period_seconds": 1e-3}
    with pytest.raises(raybow.RunError, match="NaN or infinity in the loss"):
        raybow.train(env=Signpost, out=tmp_path / "run", inline=True, overrides=settings)
    arrays = Checkpoints(tmp_path / "run").open(pytest.fail).part("learner").arrays
    assert all(np.isfinite(array).all() for array in arrays.values())

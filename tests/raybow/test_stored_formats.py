"""Runs that releases have stored. Each has the values that its release computed, in `expected.json`."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from coin_envs import Everything, Panel
from game_envs import Gamble, Nim

import raybow
from raybow.store.checkpoint import Checkpoint
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory
from toolbox import status

STORED = Path(__file__).parent


def copied(name, tmp_path):
    return Path(shutil.copytree(STORED / name, tmp_path / "stored"))


def earlier_policies(directory):
    league = Checkpoint(max(directory.glob("checkpoints/0*"))).part("league")
    return [member[:2] for member in league.values["members"]] if league else []


def architecture_of(directory):
    return read_policy(RunDirectory(directory), "latest").architecture


def exported_values(directory, expected, tmp_path):
    export = raybow.export(directory, "onnx", tmp_path / "policy.onnx")
    description, observation = json.loads(export.description.read_text()), expected["observation"]
    given = (observation if isinstance(observation, dict) else {"observation": observation}) | {
        "action_mask": expected.get("mask")
    }
    if "agent" in expected:
        given["seat"] = description["seats"][expected["agent"]]["number"]
    inputs = {name: np.array([given[name]], each["dtype"]) for name, each in description["inputs"].items()}
    return onnxruntime.InferenceSession(export.path).run(["q_values"], inputs)[0][0]


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("format_1", None),
        ("format_1_inputs", Everything),
        ("format_2", Everything),
        ("format_2_game", Gamble),
        ("format_2_masked_game", Nim),
        ("format_3", Panel),
    ],
)
def test_it_opens_evaluates_exports_and_resumes_with_its_own_network(tmp_path, name, env):
    directory = copied(name, tmp_path)
    expected, before = json.loads((directory / "expected.json").read_text()), status(directory)
    for which in ("best", "latest"):
        policy = raybow.load_policy(directory, which)
        values = policy.q_values(expected["observation"], expected.get("mask"), expected.get("agent"))
        np.testing.assert_allclose(values, expected[which], rtol=1e-4)
    np.testing.assert_allclose(exported_values(directory, expected, tmp_path), expected["best"], rtol=1e-4)
    assert len(raybow.evaluate(directory, env=env, episodes=2).returns) == 2
    run = raybow.resume(directory, env=env, steps=before["env_steps"] + 200, inline=True)
    after = status(directory)
    assert run.updates > before["updates"]
    assert after["replay_size"] == before["replay_size"] + after["inserted"] - before["inserted"]
    assert after["env_faults"] == 0
    assert architecture_of(directory) == architecture_of(STORED / name)
    assert earlier_policies(directory)[:2] == earlier_policies(STORED / name)[:2]
    assert bool(earlier_policies(directory)) == ("agent" in expected)


@pytest.mark.parametrize("warm", [False, True])
def test_a_new_run_from_one_of_format_1_reads_observations_as_that_did(tmp_path, warm):
    old = STORED / "format_1_inputs"
    settings = {"warm_start": str(old), "network.hidden": [4]}
    recipe = {"overrides": settings} if warm else {"config": old / "config.yaml"}
    run = raybow.train(**recipe, env=Everything, steps=10, out=tmp_path / "run", inline=True)
    before, now = architecture_of(old), architecture_of(run.directory)
    assert (now.revision, now.spec.inputs, now.spec.mask_apart) == (1, before.spec.inputs, True)
    if warm:
        expected = json.loads((old / "expected.json").read_text())
        values = raybow.load_policy(run.directory).q_values(expected["observation"], mask=[1] * 4)
        np.testing.assert_allclose(values, expected["best"], rtol=1e-4)


def test_a_warm_start_takes_a_policy_that_predicted_masks(tmp_path):
    old = STORED / "format_2"
    settings, expected = (
        {"warm_start": str(old), "network.hidden": [4]},
        json.loads((old / "expected.json").read_text()),
    )
    run = raybow.train(env=Everything, steps=10, out=tmp_path, inline=True, overrides=settings)
    values = raybow.load_policy(run.directory).q_values(expected["observation"], expected["mask"])
    np.testing.assert_allclose(values, expected["best"], rtol=1e-4)


def test_a_policy_of_format_1_takes_a_mask():
    directory = STORED / "format_1_inputs"
    policy, expected = raybow.load_policy(directory), json.loads((directory / "expected.json").read_text())
    assert [policy.act(expected["observation"], mask) for mask in np.eye(4)] == [0, 1, 2, 3]


def test_a_policy_with_values_per_part_keeps_its_rounds_and_bins(tmp_path):
    directory = copied("format_2_parts", tmp_path)
    shutil.copy(STORED / "format_2/config.yaml", directory)  # Only the policy was kept of this run.
    expected = json.loads((directory / "expected.json").read_text())
    values = raybow.load_policy(directory).q_values(expected["observation"])
    for each in (values, exported_values(directory, expected, tmp_path)):
        np.testing.assert_allclose(each, expected["best"], rtol=1e-4, atol=1e-5)

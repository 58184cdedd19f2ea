"""Whole runs with actions of many parts, and continuous ones."""

import json

import numpy as np
import onnxruntime
import pytest
from part_envs import Generous, JobAndMachine, Masked, MaskedValves, SetPoint

import raybow
from raybow.store.checkpoints import Checkpoints
from toolbox import ROOT, flags, status, untrained_run

MASKED = f"{ROOT}/tests/support/part_envs.py:Masked"


def learn(tmp_path, env, steps, settings):
    settings = {
        "network.hidden": [64],
        "exploration.decay_steps": steps // 3,
        "eval.period_steps": steps,
    } | settings
    run = raybow.train(env=env, steps=steps, out=tmp_path / "run", inline=True, overrides=settings)
    assert status(run.directory)["env_faults"] == 0
    return raybow.load_policy(run.directory, "latest")


@pytest.mark.learning
def test_twelve_masked_parts_get_their_best_legal_values_and_exact_returns(tmp_path):
    policy, env = learn(tmp_path, MaskedValves, 24_000, {"agent.discount": 0.5}), MaskedValves()
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        table = np.where(env.mask, env.table(env.cue), -np.inf)
        best = table.max(axis=1, keepdims=True)
        assert policy.act(observation, env.action_masks()).tolist() == table.argmax(axis=1).tolist()
        true = table - best + best.sum() + 0.5 * 11  # A quarter of the next step's parts lose a third.
        values = policy.q_values(observation, env.action_masks()).reshape(12, 4)
        np.testing.assert_allclose(values[env.mask], true[env.mask], rtol=0.05)


@pytest.mark.learning
def test_parts_learn_to_agree_though_the_best_job_is_the_worst_on_average(tmp_path):
    env = JobAndMachine(size=4)
    policy = learn(tmp_path, lambda: JobAndMachine(size=4), 16_000, {"agent.head": "scalar"})
    for cue in (0, 1):
        action = policy.act([cue, 0])
        assert (action["job"], action["machine"], *action["switches"]) == (*env.best(cue), *[cue] * 10)
        assert policy.q_values([cue, 0]).max() == pytest.approx(3, rel=0.05)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("settings", "error"),
    [({"agent.head": "quantile", "agent.atoms": 8, "agent.action_bins": 21}, 0.051), ({}, 0.025)],
)
def test_continuous_parts_find_their_set_points(tmp_path, settings, error):
    policy, env = learn(tmp_path, SetPoint, 6_000, settings), SetPoint()
    for cue in (0, 1):
        assert (np.abs(policy.act([cue, 0]) - env.target(cue)) / (env.high - env.low)).max() < error


@pytest.mark.learning
def test_precision_does_not_depend_on_the_bounds_for_floats_or_whole_numbers_beside_a_choice(tmp_path):
    policy = learn(tmp_path, Generous, 14_000, {})
    for cue in (0, 1):
        action, wanted = policy.act([cue, 0]), Generous.WANTED[cue]
        assert action["switch"] == cue
        assert action["force"][0] == pytest.approx(wanted[0], abs=0.3)
        assert action["units"] == pytest.approx(wanted[1], abs=15)


@pytest.mark.learning
def test_a_run_with_memory_and_a_joint_mask_resumes_with_its_bins(tmp_path):
    settings = {"network.memory": 8, "network.hidden": [16], "replay.min_size": 300, "eval.episodes": 2}
    settings |= {"env.kwargs": {"size": 3, "form": "joint", "dial": True}, "agent.action_bins": 3}
    settings |= {"actors.envs_per_actor": 4, "replay.first_priorities": "actor"}
    raybow.train(env=MASKED, steps=800, out=tmp_path / "run", inline=True, overrides=settings)
    before = Checkpoints(tmp_path / "run").open(pytest.fail).run["counters"]["updates"]
    with pytest.raises(raybow.UsageError, match=r"agent\.action_bins cannot change"):
        raybow.resume(tmp_path / "run", steps=1_600, inline=True, overrides={"agent.action_bins": 5})
    assert raybow.resume(tmp_path / "run", steps=1_600, inline=True).updates > 2 * before > 0
    assert status(tmp_path / "run")["env_faults"] == 0


@pytest.mark.parametrize(("form", "bins"), [("row", 5), ("joint", None)])
def test_an_export_takes_the_mask_in_the_environments_form_and_carries_all_parts_in_its_state(
    tmp_path, form, bins
):
    kwargs = {"size": 3, "form": form, "dial": True}
    run = untrained_run(
        tmp_path / "run", Masked, {"env.kwargs": kwargs, "network.memory": 4, "agent.action_bins": bins}
    )
    export, policy, env = (
        raybow.export(run, "onnx", tmp_path / "a.onnx"),
        raybow.load_policy(run),
        Masked(**kwargs),
    )
    description, session = (
        json.loads(export.description.read_text()),
        onnxruntime.InferenceSession(export.path),
    )
    shown = np.linspace(1, 2, bins or 21, dtype=np.float32).tolist()
    assert description["parts"][1] == {"name": "speed[0]", "values": shown, "takes_values_between": not bins}
    (observation, _), state = env.reset(seed=0), np.zeros((1, 7), np.float32)
    for _ in range(2):
        inputs = {"observation": observation[None], "state": state, "action_mask": env.mask().reshape(1, -1)}
        values, (played,), state = session.run(None, inputs)
        np.testing.assert_allclose(policy.q_values(observation, env.mask()), values[0], atol=1e-3)
        action = policy.act(observation, env.mask())
        assert [action["job"], *action["speed"], action["tools"]["machine"]] == pytest.approx(played.tolist())
        observation, *_ = env.step(action)


@pytest.mark.parametrize(
    ("kwargs", "words"),
    [
        ({"size": 2}, "4, each with a value of its own, masked\nmask           per part"),
        ({"size": 2, "source": "observation", "form": "joint"}, "mask           joint"),
        ({"form": "joint", "dial": True}, "3 part(s), 1 of them continuous, masked"),
    ],
)
def test_check_says_how_it_reads_the_actions_and_their_mask(raybow_command, kwargs, words):
    code, output = raybow_command("check", MASKED, *flags({"env.kwargs": kwargs}))
    assert (code, words in output) == (0, True), output


@pytest.mark.parametrize("command", [["check"], ["train", "--env"]])
@pytest.mark.parametrize(
    ("kwargs", "complaint"),
    [({"form": "short"}, "has 69 elements"), ({"stuck_at": 1}, "no value of the part 'tools.machine'")],
)
def test_a_bad_mask_ends_the_start_with_status_2(raybow_command, tmp_path, command, kwargs, complaint):
    code, output = raybow_command(*command, MASKED, *flags({"env.kwargs": kwargs}))
    assert (code, complaint in output) == (2, True), output
    assert not list(tmp_path.iterdir())


def test_the_store_example_has_no_fault(raybow_command):
    code, output = raybow_command("check", f"{ROOT}/examples/store_orders.py:Store")
    assert (code, "6 part(s) with 36 values in all, masked" in output) == (0, True), output

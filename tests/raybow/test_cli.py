import os
import subprocess
import sys

import pytest
import yaml

from toolbox import ROOT, toy


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("train cartpole --set agent.learning_rat=1", "Did you mean agent.learning_rate?"),
        ("train cartpole --set agent.n_step=many", "agent.n_step cannot be 'many'"),
        ("train cartpole --set agent.v_min=low", "it must be a valid number, or 'auto'"),
        ("train cartpole --set agent.n_step", "KEY=VALUE"),
        ("train cartpole --set agent.distributional=false", "set agent.head=scalar"),
        ("train cartpole --steps 0", "steps cannot be 0"),
        ("train cartpole --set agent.v_min=5 --set agent.v_max=1", "must be below agent.v_max"),
        ("train cartpole --set replay.min_size=1e7", "above replay.capacity"),
        ("train cartpole --set replay.samples_per_insert=1e-9", "too low to be met"),
        ("train cartpole --set replay.capacity=1e12", "GB of memory, and this machine has"),
        ("train cartpole --set warm_start=nowhere", "is no run directory"),
        ("train cartpole --inline --address 127.0.0.1:1", "cannot go with --address"),
        ("train cartpol", "Did you mean cartpole?"),
        ("train CartPole-v1", "write --env CartPole-v1"),
        ("train missing.yaml", "Cannot read missing.yaml"),
        ("train", "No environment is named"),
        ("train --env CartPol-v1", "CartPole-v1"),
        ("train --env Pendulum-v1 --set agent.action_bins=1", "agent.action_bins cannot be 1"),
        ("train cartpole --set agent.atoms=1", "agent.atoms must be 2 or more"),
        ("train cartpole --set network.memory=1e6", "less than or equal to 4096"),
        ("train minatar --env CartPole-v1", "needs images"),
        ("train cartpole --seeds 1,2,1", "1 more than once"),
        ("train cartpole --seeds 1,x", "whole numbers"),
        ("train cartpole --seeds 1,2 --seed 3", "cannot go with a single seed"),
        ("train cartpole --set guide.policy=nowhere", "nowhere is no run directory"),
        ("train cartpole --set eval.baseline=self", "The baseline self is no run directory"),
        ("train cartpole --set actors.gpu=true", "needs a share of a GPU"),
        ("resume .", "is no run directory"),
        ("status .", "is no run directory"),
        ("eval .", "is no run directory"),
        ("report .", "is no run directory"),
        ("export . --format onnx --out policy.onnx", "is no run directory"),
        ("export . --format onnx --out s3://bucket/a.onnx", "is a URI"),
        ("status memory://runs/*", "are patterns"),
        ("train cartpole --out simplecache::memory://team/run", "Name the store: memory://team/run"),
        ("status nowhere://run", "Cannot use nowhere://run"),
        ("train cartpole --actors many", "or 'auto'"),
        ("train cartpole --set actors.resources.gpu=1", "Ray calls gpu CPU or GPU"),
        ("train cartpole --set actors.resources.GPU=1.5", "or a whole number"),
        ("train cartpole --out /tmp/ray/session/runtime_resources/x", "which Ray deletes"),
    ],
)
def test_a_mistake_gets_status_2_and_a_message_and_writes_nothing(raybow_command, tmp_path, words, complaint):
    code, output = raybow_command(*words.split())
    assert code == 2
    assert complaint in output
    assert "Traceback" not in output
    assert not list(tmp_path.iterdir())


def test_a_directory_that_holds_a_run_is_left_alone(raybow_command, tmp_path):
    (tmp_path / "config.yaml").write_text("precious")
    code, output = raybow_command("train", "cartpole", "--out", tmp_path)
    assert (code, "already holds a run" in output) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"config.yaml": "precious"}


def test_an_error_in_the_users_code_shows_their_traceback_alone(raybow_command, tmp_path):
    (tmp_path / "mine.py").write_text("def make():\n    return 1 / 0\n")
    code, output = raybow_command("train", "--env", "mine.py:make")
    assert code == 2
    assert 'mine.py", line 2, in make' in output
    assert str(ROOT) not in output


def test_a_dry_run_prints_the_config_and_imports_neither_tensorflow_nor_ray(raybow_command, tmp_path):
    words = [
        "train",
        "cartpole",
        "--dry-run",
        "--steps",
        "1e4",
        "--actors",
        "3",
        "--set",
        "network.hidden=[8, 4]",
    ]
    fresh = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "raybow", *words], capture_output=True, text=True
    )
    config = yaml.safe_load(fresh.stdout)
    assert (config["steps"], config["actors"]["count"], config["network"]["hidden"]) == (10_000, 3, [8, 4])
    assert not {"tensorflow", "ray"} & set(fresh.stderr.split())
    code, output = raybow_command(*words)
    assert (code, output[: len(fresh.stdout)]) == (0, fresh.stdout)
    assert "the run will take about" in fresh.stderr
    assert not list(tmp_path.iterdir())


def test_a_dry_run_keeps_accents_under_an_ascii_locale(tmp_path):
    (tmp_path / "sim.py").write_text("import gymnasium\nmake = lambda **_: gymnasium.make('CartPole-v1')")
    (tmp_path / "run.yaml").write_bytes("env: {id: 'sim.py:make', kwargs: {city: Z\xfcrich}}".encode())
    words = ["train", "run.yaml", "--dry-run", "--inline", "--set", "env.kwargs.shop=caf\xe9".encode()]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-m", "raybow", *words], cwd=tmp_path, env=ascii_only)
    assert yaml.safe_load(printed)["env"]["kwargs"] == {"city": "Z\xfcrich", "shop": "caf\xe9"}


def test_check_describes_an_environment_and_fails_on_a_fault(raybow_command):
    code, output = raybow_command("check", "CartPole-v1")
    assert code == 0
    assert all(
        words in output for words in ("float32 (4,)", "steps/s", "1 to 1", "of length", " MB for a replay")
    )
    code, output = raybow_command("check", toy("Poisonous"))
    assert (code, "FAULT" in output, "nan" in output.lower()) == (2, True, True)

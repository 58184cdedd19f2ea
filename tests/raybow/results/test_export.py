import json
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from coin_envs import MaskMethod
from gymnasium import spaces
from part_envs import Masked

import raybow
from toolbox import ROOT, untrained_run
from toy_envs import Dashboard, Forbidden

COUNT = 300


class Shown(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


class AtLeastOne(spaces.MultiBinary):
    """A mask per part."""

    def __init__(self, sizes):
        super().__init__(sum(sizes))
        self.lasts = np.cumsum(sizes) - 1

    def sample(self):
        mask = super().sample()
        mask[self.lasts] = 1
        return mask


NESTED = spaces.Dict(Dashboard.observation_space.spaces | {"action_mask": spaces.MultiBinary(12)})
ODD_NAMES = spaces.Dict({"Tank 1/level": spaces.Discrete(3), "action": spaces.Box(0, 1, (2,))})
CASES = {
    "mlp": (spaces.Box(-5, 5, (4,)), spaces.Discrete(3, start=5), {"agent.head": "quantile"}),
    "grid": (
        spaces.Box(0, 1, (10, 10, 4), bool),
        spaces.Discrete(6),
        {"agent.head": "scalar", "network.centre_channel": 1},
    ),
    "board": (spaces.Box(0, 3, (4, 5, 2), np.uint8), spaces.Discrete(3), {"agent.episode_steps": 5}),
    "pixels": (spaces.Box(0, 255, (40, 130), np.uint8), spaces.Discrete(4), {"env.frame_stack": 2}),
    "btr": (spaces.Box(0, 1, (9, 9, 2)), spaces.Discrete(2), {"network.torso": "btr"}),
    "nested with a mask": (
        NESTED,
        Dashboard.action_space,
        {"network.pooled_features": True, "network.shortcut": False},
    ),
    "odd names": (ODD_NAMES, spaces.Tuple([spaces.Discrete(2, start=-1), spaces.Discrete(3)]), {}),
    "parts": (
        spaces.Dict(x=spaces.Box(-5, 5, (4,)), action_mask=AtLeastOne([3, 2, 5])),
        spaces.Dict(a=spaces.MultiDiscrete([3, 2, 5]), b=spaces.Box(np.float32([-1, 0]), np.float32([1, 9]))),
        {},
    ),
    "a table with a mask per part": (
        spaces.Dict(x=spaces.Box(-5, 5, (4,)), action_mask=AtLeastOne([3, 4])),
        spaces.MultiDiscrete([3, 4]),
        {},
    ),
}


def run_onnx(python, model, inputs):
    np.savez(model.with_name("in.npz"), **inputs)
    script = ROOT / "tests/support/run_onnx.py"
    subprocess.run([python, script, model, "in.npz", "out.npz"], cwd=model.parent, check=True)
    return np.load(model.with_name("out.npz"))


def compare(tmp_path, case, python=sys.executable):
    """Feeds the models as their descriptions say, and the live policy as its environment would."""
    observation_space, action_space, settings = CASES[case]
    run = untrained_run(tmp_path / "run", lambda: Shown(observation_space, action_space), settings)
    policy, stack = raybow.load_policy(run), settings.get("env.frame_stack", 1)
    observation_space.seed(0)
    observations = [observation_space.sample() for _ in range(COUNT * stack)]
    if stack > 1:
        observations = np.reshape(observations, (COUNT, stack, *observation_space.shape))
    values = np.array([policy.q_values(observation) for observation in observations])
    actions = [policy.act(observation) for observation in observations]
    actions = [np.concatenate(list(x.values())) if isinstance(x, dict) else x for x in actions]
    assert np.ptp(values, axis=0).min() > 0.01

    for kind in ("onnx", "savedmodel"):
        done = raybow.export(run, kind, tmp_path / kind)
        description, inputs = json.loads(done.description.read_text()), {}
        for name, entry in description["inputs"].items():
            picked = observations
            for key in entry["path_in_observation"]:
                picked = [observation[key] for observation in picked]
            inputs[name] = np.array(picked, entry["dtype"])
            assert list(inputs[name].shape[1:]) == entry["shape"][1:]
        if kind == "onnx":
            outputs = run_onnx(python, done.path, inputs)
        else:
            loaded = tf.saved_model.load(done.path)
            outputs = loaded.signatures["serving_default"](**{k: tf.constant(x) for k, x in inputs.items()})
        np.testing.assert_allclose(outputs["q_values"], values, atol=1e-4, rtol=0)
        np.testing.assert_allclose(outputs["action"], actions, atol=1e-4, rtol=0)
        assert any("Stack the last 2" in line for line in description["outside_the_model"]) == (stack > 1)


@pytest.mark.parametrize("case", CASES)
def test_both_formats_give_the_live_policys_values_and_actions(tmp_path, case):
    compare(tmp_path, case)


@pytest.mark.parametrize(
    ("env", "kwargs"), [(MaskMethod, {}), (Masked, {"size": 3, "form": "joint", "dial": True})]
)
def test_the_mask_is_a_required_input_and_holds_even_for_inputs_that_are_not_finite(tmp_path, env, kwargs):
    class Sensed(env):
        observation_space = spaces.Box(-9, 9, env.observation_space.shape)

    run = untrained_run(tmp_path / "run", Sensed, {"env.kwargs": kwargs, "env.frame_stack": 2})
    session = onnxruntime.InferenceSession(raybow.export(run, "onnx", tmp_path / "a.onnx").path)
    model = tf.saved_model.load(raybow.export(run, "savedmodel", tmp_path / "model").path)
    assert [each.name for each in session.get_inputs()] == ["observation", "action_mask"]
    assert list(model.signatures) == ["serving_default"]
    shape, (_, count) = (each.shape for each in session.get_inputs())
    for value in (0, np.nan, np.inf, -np.inf, 3e38):
        inputs = {
            "observation": np.full([count, *shape[1:]], value, np.float32),
            "action_mask": np.eye(count) > 0,
        }
        for actions in (
            session.run(["action"], inputs)[0],
            model.signatures["serving_default"](**inputs)["action"].numpy(),
        ):
            numbers = 3 * actions[:, 0] + actions[:, 2] if kwargs else actions
            assert numbers.tolist() == list(range(count))


@pytest.mark.install
def test_onnx_files_run_where_only_onnxruntime_is_installed(tmp_path):
    uv, python = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "venv/bin/python"
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    pinned = ["--constraint", ROOT / "requirements.txt"]
    subprocess.run([*uv, "pip", "install", "--python", python, *pinned, "onnxruntime"], check=True)
    for case in ("mlp", "grid", "pixels", "nested with a mask"):
        compare(tmp_path / case, case, python)


def test_a_keras_torso_and_atari_preprocessing(tmp_path):
    (tmp_path / "torso.py").write_text(
        "import keras\nmake = lambda: keras.Sequential([keras.layers.Conv2D(2, 8, 8, activation='gelu')])"
    )
    run = untrained_run(tmp_path / "run", "ALE/Pong-v5", {"network.torso": f"{tmp_path}/torso.py:make"})
    description = json.loads(raybow.export(run, "onnx", tmp_path / "pong.onnx").description.read_text())
    assert description["inputs"]["observation"]["shape"] == ["batch", 4, 84, 84]
    assert description["atari_preprocessing"]["frameskip"] == 4


@pytest.mark.parametrize("fault", [lambda q, a: (q + 2e-3, a), lambda q, a: (q, 0 * a + 1)])
def test_a_model_that_differs_is_not_put_in_place(tmp_path, monkeypatch, fault):
    from raybow.results import graphs

    def faulty(network, path, write=graphs.write_onnx):
        model = write(network, path)
        return lambda inputs: fault(*model(inputs))

    monkeypatch.setattr(graphs, "write_onnx", faulty)
    run, out = untrained_run(tmp_path / "run", Forbidden), tmp_path / "out/policy.onnx"
    out.parent.mkdir()
    out.write_text("an earlier export")
    with pytest.raises(raybow.RunError, match="differs from the policy"):
        raybow.export(run, "onnx", out)
    assert {path.name: path.read_text() for path in out.parent.iterdir()} == {out.name: "an earlier export"}


def test_only_an_earlier_export_is_replaced_and_a_missing_extra_is_named(tmp_path, monkeypatch):
    run = untrained_run(tmp_path / "run", Forbidden)
    for _ in range(2):
        raybow.export(run, "savedmodel", tmp_path / "model")
    with pytest.raises(raybow.UsageError, match="holds no earlier export"):
        raybow.export(run, "savedmodel", run)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(raybow.UsageError, match=r'pip install "\.\[onnx\]"'):
        raybow.export(run, "onnx", tmp_path / "policy.onnx")

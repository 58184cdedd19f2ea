"""Placement, on a STAND-IN for a GPU that computes nothing. What lands on it by mistake gives wrong values.

TensorFlow looks for devices once, so each test has a process of its own.
"""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import raybow
import stand_in_gpu
from toolbox import ROOT, untrained_run

pytestmark = [
    pytest.mark.install,
    pytest.mark.skipif(bool(stand_in_gpu.why_not()), reason=stand_in_gpu.why_not()),
]


@pytest.fixture
def with_stand_in(tmp_path):
    """Runs a script in `tmp_path`, and gives its variable `found`."""
    (folder := tmp_path / "stand-in").mkdir()
    variables = os.environ | stand_in_gpu.build(folder) | {"PYTHONPATH": str(ROOT / "tests/support")}

    def run(script):
        code = textwrap.dedent(script) + "import json; print(json.dumps(found))"
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_a_worker_has_its_network_on_the_stand_in_in_real_float32_and_its_replay_on_the_cpu(with_stand_in):
    found = with_stand_in("""
        from raybow.common.tensorflow.startup import import_tensorflow
        import_tensorflow(1)
        import gc
        import tensorflow as tf
        from raybow.common.networks.network import Network
        from raybow.common.tensorflow.gpu import require_gpu
        from raybow.runtime.builders import build_worker
        from raybow.settings.resolve import resolve

        def devices(variables):
            return sorted({variable.device.rpartition("device:")[2] for variable in variables})

        require_gpu("learner.gpu")
        plan = resolve(None, "CartPole-v1", {"network.memory": 8, "replay.capacity": 50_000})
        shard = build_worker(plan, ("replay", 0, 0), None, inline=True)
        found = {"replay": devices(x for x in gc.get_objects() if issubclass(type(x), tf.Variable))}
        actor = build_worker(plan, ("actor", 0, 0), None, inline=True)
        found["actor"] = devices(x for x in gc.get_objects() if issubclass(type(x), tf.Variable))
        network = Network(plan.architecture)
        found |= {"network": devices(network.variables.values()), "on_gpu": network.on_gpu}
        product = tf.function(lambda x: x @ x, jit_compile=True)
        found["program"] = product.experimental_get_compiler_ir(tf.zeros([8, 8]))("hlo")
    """)
    assert "operand_precision={highest,highest}" in found.pop("program")
    assert found == {"replay": ["CPU:0"], "actor": ["CPU:0"], "network": ["GPU:0"], "on_gpu": True}


def test_stored_policies_avoid_the_stand_in_and_leave_a_users_settings(with_stand_in, tmp_path):
    policy = raybow.load_policy(untrained_run(tmp_path / "run", "CartPole-v1"))
    found = with_stand_in("""
        import tensorflow as tf
        import raybow

        raybow.export("run", "savedmodel", "model")
        found = {
            "values": raybow.load_policy("run").q_values([0.1, 0.2, 0.3, 0.4]).tolist(),
            "returns": list(raybow.evaluate("run", episodes=2).returns),
            "bytes": tf.config.experimental.get_memory_info("GPU:0")["peak"],
            "tf32": tf.config.experimental.tensor_float_32_execution_enabled(),
            "default": tf.Variable(0.0).device,
        }
    """)
    np.testing.assert_allclose(found["values"], policy.q_values([0.1, 0.2, 0.3, 0.4]), rtol=1e-5)
    assert found["returns"] == list(raybow.evaluate(tmp_path / "run", episodes=2).returns)
    assert found["bytes"] == 0
    assert found["tf32"] and found["default"].endswith("GPU:0")


def test_the_inference_worker_takes_the_stand_in_unless_the_learner_may_not(with_stand_in):
    found = with_stand_in("""
        from raybow.runtime.builders import build_worker
        from raybow.settings.resolve import resolve

        settings = {"actors.inference": "central", "agent.head": "scalar", "network.layer_norm": False}
        plans = [resolve(None, "FrozenLake-v1", settings | {"learner.gpu": gpu}) for gpu in ("auto", False)]
        found = [build_worker(plan, ("inference", 0, 0), None, inline=True).device for plan in plans]
    """)
    assert found == ["GPU:0", "CPU:0"]

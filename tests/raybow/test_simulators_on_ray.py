"""What simulators meet in real workers."""

import json
import os
import subprocess
import sys

import coin_envs as coins
import pytest

import raybow
from toolbox import ROOT, SMALL, status, untrained_run

SCRIPT = """
import json, sys
from pathlib import Path
import gymnasium, raybow
from coin_envs import Inquisitive, Listener, WithAnOpponent

class Mine(Listener, WithAnOpponent):
    def __init__(self, folder, env_index):
        Listener.__init__(self, folder, env_index)
        Inquisitive("notes")
        WithAnOpponent.__init__(self, "opponent")

    def step(self, action):
        assert self.time < 5, "the registered time limit is missing"
        return super().step(action)

gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=5, kwargs={"folder": "ports"})
raybow.train(env="Mine-v0", steps=600, actors=2, out="run", overrides=json.loads(sys.argv[1]))
"""
# Ray sets these for its workers, and a run those that share out the cores and the GPUs.
EXPECTED = ("RAY_", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "PYTHON", "SPT_NOENV", "LC_CTYPE")


@pytest.mark.learning
def test_a_scripts_own_id_trains_with_ports_a_loaded_policy_and_its_own_variables(tmp_path):
    for folder in ("ports", "notes"):
        (tmp_path / folder).mkdir()
    untrained_run(tmp_path / "opponent", coins.Coin, SMALL)
    (tmp_path / "torso.py").write_text("import keras\nmake = lambda: keras.layers.Dense(3)")
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = SMALL | {"actors.envs_per_actor": 3, "network.torso": "torso.py:make"}
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("TF", "XLA"))}
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests/support"), os.environ.get("PYTHONPATH", "")])
    subprocess.run(
        [sys.executable, "script.py", json.dumps(settings)], cwd=tmp_path, env=variables, check=True
    )

    ended = status(tmp_path / "run")
    assert (ended["state"], ended["env_faults"], ended["restarts"]) == ("finished", 0, 0)
    assert {path.name for path in (tmp_path / "ports").iterdir()} == {f"used-{i}" for i in range(4 + 2 * 3)}
    notes = [json.loads(path.read_text()) for path in (tmp_path / "notes").iterdir()]
    assert len({draw for note in notes for draw in note["draws"]}) == 2 * len(notes) == 8
    for note in notes:
        changed = {name for name, value in note["variables"].items() if variables.get(name) != value}
        assert not {name for name in changed if not name.startswith(EXPECTED)}


@pytest.mark.learning
def test_instances_that_share_a_simulator_are_learnt_with_one_per_process(tmp_path):
    settings = SMALL | {"agent.discount": 0.5}
    run = raybow.train(env=coins.Remote, steps=2_000, out=tmp_path / "run", overrides=settings)
    assert raybow.evaluate(run.directory, env=coins.Remote, episodes=30).mean == 10

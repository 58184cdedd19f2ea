"""Several real Ray nodes on loopback, with GPUs that are only declared."""

import shutil
import signal
from pathlib import Path

import pytest

from loopback_cluster import LoopbackCluster
from toolbox import ROOT, SMALL, Command, flags, metrics, status, wait_for

pytestmark = pytest.mark.cluster

SIMULATOR = """
import os
from pathlib import Path

import toy_envs


def make(folder):
    if "NO_PHYSICS" in os.environ:
        import physics_engine
    Path(folder, str(os.getpid())).write_text(f"{__file__} {os.environ.get('CUDA_VISIBLE_DEVICES')}")
    return toy_envs.Signpost()
"""
RULE = """
import os
from pathlib import Path


class Left:
    def __init__(self):
        Path(FOLDER, f"rule-{os.getpid()}").write_text(__file__)

    def __call__(self, observation):
        return 0
"""


@pytest.fixture
def cluster(tmp_path):
    with LoopbackCluster(tmp_path) as cluster:
        yield cluster


def train(cluster, tmp_path, name, settings, **variables):
    simulator = tmp_path / "sim"
    simulator.mkdir(exist_ok=True)
    (simulator / "sim.py").write_text(SIMULATOR)
    (simulator / "rule.py").write_text(RULE.replace("FOLDER", repr(str(tmp_path))))
    shutil.copy(ROOT / "tests/support/toy_envs.py", simulator)
    out, settings = tmp_path / name, SMALL | {"env.kwargs.folder": str(tmp_path), "steps": 10**9} | settings
    words = ["train", "--env", "sim.py:make", "--address", cluster.address, "--out", out, *flags(settings)]
    return Command(out, *words, cwd=simulator, variables=cluster.variables | variables)


def nodes(now, role):
    return sorted(w["node"] for w in now["workers"] if w["role"] == role and w["ready"])


def test_a_run_follows_the_nodes_as_they_come_and_go(cluster, tmp_path):
    head, _ = cluster.add(num_cpus=1)
    gpu_node, gpu_raylet = cluster.add(num_cpus=3, num_gpus=1)
    settings = {"actors.count": 2, "actors.resources": {"licence": 0.5}, "checkpoint.period_seconds": 1}
    settings |= {"guide.policy": "rule.py:Left", "eval.baseline": "rule.py:Left"}
    first, _ = cluster.add(num_cpus=2, resources={"licence": 1})  # The evaluator takes one half.
    with train(
        cluster, tmp_path, "run", settings | {"eval.period_steps": 1_000, "cluster.autoscale": True}
    ) as command:
        now = command.until(lambda now: now["updates"] > 500 and nodes(now, "evaluator"))
        assert nodes(now, "learner") == nodes(now, "replay") == [gpu_node]
        assert nodes(now, "actor") == [first]
        assert "a node with room for actor 1 (it needs 0.5 licence and 1 CPU" in now["waiting"]
        for worker in now["workers"]:
            assert worker["gpus"] == (worker["role"] == "learner")
            if worker["role"] == "actor":
                file, _ = (tmp_path / str(worker["pid"])).read_text().split(" ")
                for loaded in (file, (tmp_path / f"rule-{worker['pid']}").read_text()):
                    assert not Path(loaded).is_relative_to(tmp_path)  # It is the copy that it was sent.

        wait_for(lambda: cluster.demands() == [{"CPU": 1, "licence": 0.5}])
        late, late_raylet = cluster.add(num_cpus=1, resources={"licence": 1})
        now = command.until(lambda now: nodes(now, "actor") == sorted([first, late]))
        wait_for(lambda: not cluster.demands())
        assert list((tmp_path / "run").glob("checkpoints/*/manifest.json"))

        cluster.lose(gpu_raylet)
        cluster.lose(late_raylet)
        back = command.until(lambda now: nodes(now, "learner") == nodes(now, "replay") == [head])
        assert back["replay_size"] > 500
        assert nodes(back, "actor") == [first]
        command.until(lambda now: now["updates"] > back["updates"] + 500)
        command.signal_group(signal.SIGTERM)
        assert command.end() == 143
    assert command.output.count("is lost") == 2
    assert status(tmp_path / "run")["restarts"] == 3
    last = metrics(tmp_path / "run", "eval")[-1]
    assert (last["eval_return"], last["baseline_return"]) == (10, 5)
    assert last["policy_updates"] > 500


def test_what_cannot_work_is_refused_with_its_cause(cluster, tmp_path):
    def refusal(settings, **variables):
        with train(cluster, tmp_path, "run", {"cluster.wait_seconds": 1} | settings, **variables) as command:
            assert command.end() == 2
        assert not (tmp_path / "run/config.yaml").exists()
        return command.output

    cluster.add(num_cpus=1)
    assert "wants a token" in refusal({}, RAY_AUTH_TOKEN="a guess")
    assert "no room for the learner: it needs 1 GPU" in refusal({"learner.gpu": True})

    other = shutil.copytree(ROOT / "raybow", tmp_path / "other/raybow")
    (other / "api.py").write_text("# an older release")
    node, _ = cluster.add({"PYTHONPATH": str(other.parent)}, num_cpus=1)
    output = refusal({"cluster.wait_seconds": 60})
    assert f"({node[:8]}) has raybow" in output
    assert "`ray up` again" in output


def test_a_node_without_the_environments_package_ends_a_start_but_not_a_run(cluster, tmp_path):
    head, _ = cluster.add(num_cpus=4)
    node, raylet = cluster.add({"NO_PHYSICS": "1"}, num_cpus=1)
    with train(cluster, tmp_path, "refused", {}) as command:
        assert command.end() == 2
    assert all(words in command.output for words in (node[:8], "physics_engine", "setup_commands"))

    cluster.lose(raylet)  # Ray still lists it as alive for a while.
    with train(cluster, tmp_path, "run", {"actors.count": "auto"}) as command:
        command.until(lambda now: now["updates"])
        unfit, _ = cluster.add({"NO_PHYSICS": "1"}, num_cpus=1)
        command.until(lambda _: f"({unfit[:8]}) stays unused" in command.output)
        fit, _ = cluster.add(num_cpus=1)
        now = command.until(lambda now: nodes(now, "actor") == sorted([head, fit]))
        assert now["restarts"] == 0

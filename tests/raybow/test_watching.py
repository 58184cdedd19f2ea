"""What a run tells while it goes on: the callback, TensorBoard's events and the verdict."""

import os

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raybow
from raybow.runtime.ray.session import ray_session
from raybow.runtime.status.utilization import Utilization
from raybow.store.events import EventWriter
from toolbox import SMALL, metrics, status
from toy_envs import Signpost, Sluggish

SETTINGS = SMALL | {
    "learner.report_period_updates": 64,
    "eval.period_steps": 400,
    "learner.publish_period_updates": 64,
}
# Every worker imports this, and slows down the function that a file beside it names.
BRAKES = """
import importlib.machinery, pathlib, sys, time

class Brakes:
    def find_spec(self, name, path, target=None):
        order = pathlib.Path(__file__).with_name("order")
        if not name.startswith("raybow.") or not order.exists() or name != order.read_text().split()[0]:
            return None
        _, kind, method, seconds = order.read_text().split()
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def slowed(module):
            execute(module)
            quick = getattr(getattr(module, kind), method)
            setattr(getattr(module, kind), method, lambda *args: time.sleep(float(seconds)) or quick(*args))

        spec.loader.exec_module = slowed
        return spec

sys.meta_path.insert(0, Brakes())
"""


def test_the_callback_and_tensorboard_get_every_report_and_true_ends_the_run(tmp_path):
    rows = []

    def watch(row):
        rows.append(row)
        return True if row["env_steps"] > 900 else 42

    run = raybow.train(env=Signpost, out=tmp_path, inline=True, overrides=SETTINGS, callback=watch)
    assert 900 < run.env_steps < 2_000
    assert rows == metrics(tmp_path)
    assert (status(tmp_path)["state"], rows[-1]["policy_updates"]) == ("finished", run.updates)
    assert 0 < max(row["weights_lag_updates"] or 0 for row in metrics(tmp_path, "train")) <= 64

    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag, phase, key in (("train/loss", "train", "loss"), ("eval/return", "eval", "eval_return")):
        expected = [(row["env_steps"], pytest.approx(row[key])) for row in metrics(tmp_path, phase)]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected


def test_an_error_of_the_callback_comes_after_a_checkpoint(tmp_path):
    def prune(row):
        if row["updates"]:
            raise LookupError("pruned")

    with pytest.raises(LookupError, match="pruned"):
        raybow.train(env=Signpost, out=tmp_path, inline=True, overrides=SETTINGS, callback=prune)
    assert status(tmp_path)["state"] == "stopped"
    assert raybow.load_policy(tmp_path).act(0) in (0, 1)


def test_tensorboard_drops_the_steps_that_a_crash_has_undone(tmp_path):
    for first_step, steps in ((0, [10, 20, 30]), (20, [25])):
        writer = EventWriter(tmp_path, first_step)
        for step in steps:
            writer.add({"phase": "train", "env_steps": step, "loss": 1.0})
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Scalars("train/loss")] == [
        10,
        20,
        25,
    ]


@pytest.mark.manual
def test_the_verdict_names_a_slow_environment_learner_or_shard(tmp_path, monkeypatch):
    """Also: several runs in a row inside the caller's Ray, which goes on running."""
    (tmp_path / "sitecustomize.py").write_text(BRAKES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    settings = SETTINGS | {"actors.concurrent": False, "agent.noisy": False, "agent.head": "scalar"}
    with ray_session(None, tmp_path / "logs", object_store_bytes=2**28, workers=4):
        for role, env, order, words in [
            ("actor", Sluggish, "- - - 0", "The environment is the bottleneck: raise --actors"),
            ("learner", Signpost, "raybow.learner.average WeightAverage follow 0.3", "samples_per_insert"),
            ("replay", Signpost, "raybow.replay.tree SumTree find 0.3", "raise --shards"),
        ]:
            (tmp_path / "order").write_text(order)
            raybow.train(env=env, steps=1_000, out=tmp_path / role, overrides=settings)
            end = status(tmp_path / role)
            assert end["bottleneck"] == role, end["verdict"]
            assert words in end["verdict"]


def test_where_everyone_waits_the_messages_are_to_blame():
    load = Utilization(inline=False)
    load.worked("actor", 9)
    load.close_period(10, training=False)  # A warm-up says nothing of the training.
    for role, seconds in {"actor": 2, "replay": 1, "learner": 3}.items():
        load.worked(role, seconds)
    assert load.close_period(10, training=True)["learner_wait_share"] == 0.7
    assert "actors 80%, shards 90%, the learner 70%. Messages" in load.verdict()["verdict"]

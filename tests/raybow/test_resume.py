import shutil
from pathlib import Path

import numpy as np
import pytest

import raybow
from raybow.store.checkpoints import Checkpoints
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory
from toolbox import SMALL, metrics, status
from toy_envs import Payday, Signpost

# The replay wraps around, and every schedule is still under way at the cut.
SETTINGS = SMALL | {
    "replay.capacity": 1_000,
    "replay.shards": 2,
    "replay.importance_exponent": 0.4,
    "replay.importance_steps": 5_000,
    "exploration.decay_steps": 5_000,
    "env.frame_stack": 2,
    "learner.block_updates": 8,
    "learner.publish_period_updates": 100,
    "learner.report_period_updates": 100,
    "eval.period_steps": 700,
}


def newest(directory):
    return Checkpoints(directory).open(pytest.fail)


@pytest.fixture(scope="module")
def stopped_once(tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped") / "run"
    return raybow.train(env=Signpost, steps=1_520, out=out, inline=True, overrides=SETTINGS).directory


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """A run that was cut at the end of an episode, and then moved."""
    return Path(shutil.copytree(stopped_once, tmp_path / "moved"))


@pytest.mark.learning
def test_stopping_and_resuming_gives_the_same_state_as_not_stopping(stopped, tmp_path):
    with (stopped / "metrics.jsonl").open("a") as file:
        file.write('{"phase": "train", "env_steps": 9999, "upd')  # As after a crash.
    resumed = raybow.resume(stopped, env=Signpost, steps=3_040, inline=True)
    straight = raybow.train(stopped / "config.yaml", env=Signpost, out=tmp_path / "straight", inline=True)

    assert (resumed.env_steps, resumed.updates) == (straight.env_steps, straight.updates)
    ours, theirs = newest(stopped), newest(straight.directory)
    np.testing.assert_equal(ours.part("learner").arrays, theirs.part("learner").arrays)
    np.testing.assert_equal(ours.part("replay-1").arrays["masses"], theirs.part("replay-1").arrays["masses"])
    assert ours.part("learner").values["loop"] == theirs.part("learner").values["loop"]
    assert resumed.eval_return == 10
    for key in ("seconds", "env_steps", "updates"):
        curve = [row[key] for row in metrics(stopped)]
        assert curve == sorted(curve)
    assert len(metrics(stopped, "warmup")) == 1


def test_other_actors_and_shards_need_no_second_warm_up_and_the_replay_can_be_left_out(stopped):
    before = status(stopped)
    changes = {
        "checkpoint.replay": False,
        "agent.batch_size": 16,
        "replay.min_size": 600,
        "replay.capacity": 3_000,
    }
    run = raybow.resume(
        stopped, env=Signpost, steps=1_900, actors=2, shards=3, inline=True, overrides=changes
    )
    after = status(stopped)
    assert after["replay_size"] == before["replay_size"] + after["inserted"] - before["inserted"]
    assert run.updates > before["updates"]
    assert len(metrics(stopped, "warmup")) == 1
    assert not newest(stopped).segments


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"overrides": {"agent.atoms": 11}}, "agent.atoms cannot change"),
        ({"overrides": {"network.hidden": [5]}}, "network.hidden cannot change"),
        ({"overrides": {"agent.n_step": 1}}, "agent.n_step cannot change"),
        ({"env": Payday}, "'observation' differs"),
        ({"env": None}, "Pass it again"),
    ],
)
def test_what_cannot_fit_the_stored_state_is_refused_by_name(stopped, arguments, complaint):
    config = (stopped / "config.yaml").read_bytes()
    with pytest.raises(raybow.UsageError, match=complaint):
        raybow.resume(stopped, **{"env": Signpost, "steps": 9_999, "inline": True} | arguments)
    assert (stopped / "config.yaml").read_bytes() == config


def test_a_command_that_is_refused_late_leaves_the_directory_as_it_was(stopped, tmp_path):
    before = [(stopped / name).read_bytes() for name in ("config.yaml", "status.json")]
    with pytest.raises(raybow.UsageError, match="address"):
        raybow.resume(stopped, env=Signpost, steps=9_999, address="nonsense")
    assert [(stopped / name).read_bytes() for name in ("config.yaml", "status.json")] == before
    for _ in range(2):
        with pytest.raises(raybow.UsageError, match="address"):
            raybow.train(env=Signpost, out=tmp_path / "new", address="nonsense")


def test_a_finished_run_is_left_as_it_is(stopped):
    before = newest(stopped).folder.name
    assert raybow.resume(stopped, env=Signpost).env_steps == 1_520
    assert newest(stopped).folder.name == before


def test_the_best_policy_is_the_one_that_scored_best(stopped):
    assert read_policy(RunDirectory(stopped), "best").eval_return == max(
        row["eval_return"] for row in metrics(stopped, "eval")
    )


def test_a_warm_start_begins_with_the_other_runs_policy(stopped, tmp_path):
    settings = SETTINGS | {"warm_start": str(stopped)}
    run = raybow.train(
        env=Signpost, steps=100, seed=9, out=tmp_path / "warm", inline=True, overrides=settings
    )
    np.testing.assert_equal(
        read_policy(RunDirectory(run.directory), "latest").arrays,
        read_policy(RunDirectory(stopped), "best").arrays,
    )
    with pytest.raises(raybow.UsageError, match=r"network\.hidden"):
        raybow.train(env=Signpost, out=tmp_path / "other", overrides=settings | {"network.hidden": [5]})

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import raybow
from raybow.settings.changes import simulator_change
from raybow.settings.resolve import resolve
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


SHOP = """
import gymnasium, numpy as np, pathlib

FEE = 0

class Shop(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, price=0, noise=0):
        self.price = price + FEE + float(pathlib.Path(__file__).with_name("tax").read_text())
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        luck = self.noise * np.random.default_rng().random()
        return 0, luck + (10 - self.price if action else 5), True, False, {}
"""


@pytest.fixture
def shop(tmp_path):
    """Action 1 earns 10 less a price, and action 0 earns 5."""
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "tax").write_text("0")
    return f"{tmp_path}/shop.py:Shop"


@pytest.mark.recovery
def test_after_a_change_of_the_simulator_neither_the_old_best_nor_the_old_rewards_decide(shop, tmp_path):
    run = raybow.train(env=shop, steps=1_000, out=tmp_path / "run", inline=True, overrides=SMALL)
    assert run.final["mean"] == 10
    assert read_policy(RunDirectory(run.directory), "best").returns_seen == [5, 10]
    assert raybow.evaluate(run.directory, episodes=16).interval[0] < 9
    run = raybow.resume(run.directory, steps=2_000, inline=True, overrides={"env.kwargs.price": 20})
    assert run.final["mean"] == raybow.evaluate(run.directory, episodes=1).mean == 5
    assert status(run.directory)["replay_size"] <= 1_000
    assert read_policy(RunDirectory(run.directory), "best").returns_seen == [-10, 5]
    log = (run.directory / "logs/run.log").read_text()
    assert "env.kwargs has changed" in log and "best policy now earns -10" in log


@pytest.mark.parametrize(
    ("noise", "file", "text", "change"),
    [
        (0, "shop.py", f"# A comment.{SHOP}", None),
        (1, "tax", "0", None),
        (1, "shop.py", SHOP.replace("FEE = 0", "FEE = 20"), "The simulator's code has changed (shop.py)"),
        (0, "tax", "20", "The simulator's behaviour has changed"),
    ],
    ids=["a comment", "noise that no seed controls", "code", "data"],
)
def test_a_change_is_found_in_code_or_behaviour(shop, tmp_path, noise, file, text, change):
    settings = {"env.kwargs.noise": noise}
    before = resolve(None, shop, settings)
    (tmp_path / file).write_text(text)
    stored = json.loads(json.dumps({"config": before.config.to_dict(), "fingerprint": before.fingerprint}))
    assert simulator_change(stored, resolve(None, shop, settings), inline=True) == change

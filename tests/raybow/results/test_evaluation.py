import json
import shutil
import subprocess
import sys

import av
import gymnasium
import numpy as np
import pytest
from coin_envs import Coin

import raybow
from raybow.actors.sources.envs.camera import AtariInColour
from raybow.results.atari_scores import _RANDOM_AND_HUMAN, human_normalised
from toolbox import toy, untrained_run
from toy_envs import Payday

NOISY = """
import ctypes, gymnasium

def make():
    print("from Python")
    ctypes.CDLL(None).puts(b"from C")
    return gymnasium.make("CartPole-v1")
"""


def test_exactly_so_many_seeded_episodes_are_played_without_ray(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    run = untrained_run(tmp_path / "run", f"{tmp_path}/noisy.py:make")
    words = ["eval", run, "--episodes", "37", "--seed", "5", "--json"]
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "raybow", *words], capture_output=True)
    score = json.loads(done.stdout)
    assert b"ray" not in done.stderr.split()
    assert len(score["returns"]) == 37
    assert score["interval"][0] < score["mean"] == pytest.approx(np.mean(score["returns"]))
    assert raybow.evaluate(run, episodes=37, seed=5, env="CartPole-v1").returns == score["returns"]
    assert raybow.evaluate(run, episodes=37, seed=6).returns != score["returns"]


def test_the_runs_arguments_apply_and_cut_off_episodes_are_counted(tmp_path, raybow_command):
    settings = {"env.kwargs.pay": 3.0, "eval.max_episode_steps": 7}
    code, output = raybow_command("eval", untrained_run(tmp_path / "run", toy("Payday"), settings))
    assert code == 0
    assert all(words in output for words in ("21 to 21", "100, of which 100 were cut off"))
    assert raybow.evaluate(tmp_path / "run", env=Payday, episodes=1).mean == 21
    assert raybow.evaluate(tmp_path / "run", episodes=1, overrides={"env.kwargs": {}}).mean == 14


def test_human_normalised_scores_are_for_real_game_ids():
    import ale_py

    gymnasium.register_envs(ale_py)
    assert len([game for game in _RANDOM_AND_HUMAN if f"ALE/{game}-v5" in gymnasium.registry]) == 57
    assert [human_normalised("ALE/Pong-v5", score) for score in (-20.7, 14.6)] == [0, 1]
    assert human_normalised("ALE/Tetris-v5", 5) is None


@pytest.mark.parametrize(
    ("env", "file", "size"),
    [("CartPole-v1", "a.mp4", (600, 400)), ("MinAtar/Breakout-v0", "a.gif", (320, 320))],
)
def test_the_video_shows_the_first_episode(tmp_path, env, file, size):
    score = raybow.evaluate(untrained_run(tmp_path / "run", env), episodes=2, video=tmp_path / file)
    with av.open(tmp_path / file) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    assert frames[0].shape == (size[1], size[0], 3)
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 100
    assert env != "CartPole-v1" or len(frames) == score.returns[0] + 1


def test_atari_is_filmed_in_colour_and_in_step_with_what_the_agent_sees(tmp_path):
    camera = AtariInColour("ALE/Breakout-v5", {}, seed=3)
    step, total = camera.reset(), 0
    for action in np.random.default_rng(0).integers(4, size=400):
        step = camera.step(action)
        total += step.reward or 0
        assert step[:3] == camera.twins_step[:3]
    assert total > 0
    run = untrained_run(tmp_path / "run", "ALE/Pong-v5", {"eval.max_episode_steps": 20})
    score = raybow.evaluate(run, episodes=1, video=tmp_path / "pong.mp4")
    assert score.human_normalised == pytest.approx(20.7 / 35.3)
    with av.open(tmp_path / "pong.mp4") as video:
        last = list(video.decode())[-1].to_ndarray(format="rgb24")
    assert last.shape == (420, 320, 3)
    assert last[..., 0].mean() > 2 * last[..., 2].mean()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--env", "CartPole-v1"], "differs from that of the policy in"),
        (["--video", "a.mp4"], 'cannot be filmed: its metadata["render_modes"]'),
        (["--video", "a.avi"], "must end in .mp4 or .gif"),
        (["--set", "agent.n_step=1"], "has no bearing"),
        (["--episodes", "0"], "must be 1 or more"),
    ],
)
def test_a_mistake_is_named(tmp_path, raybow_command, words, complaint):
    code, output = raybow_command("eval", untrained_run(tmp_path / "run", toy("Payday")), *words)
    assert (code, complaint in output) == (2, True), output
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_missing_policy_extra_or_python_object_is_named(tmp_path, monkeypatch):
    run = untrained_run(tmp_path / "run", Payday)
    with pytest.raises(raybow.UsageError, match="Pass it again as env="):
        raybow.evaluate(run)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(raybow.UsageError, match="'video' extra"):
        raybow.evaluate(run, env=Payday, video=tmp_path / "a.gif")
    shutil.rmtree(run / "policies")
    with pytest.raises(raybow.UsageError, match="no policy yet"):
        raybow.evaluate(run, env=Payday)


class Gambler(Coin):
    """Action 1 pays double, but gives NaN one time in five."""

    def pay(self, action):
        return 1.0 if action == 0 else np.nan if self.np_random.random() < 0.2 else 2.0


def test_failed_episodes_stand_beside_every_figure_and_allow_no_verdict(tmp_path, raybow_command):
    (tmp_path / "rule.py").write_text("safe = lambda observation: 0")
    run = untrained_run(tmp_path / "run", f"{__file__}:Gambler", {"agent.head": "scalar"}, favourite=1)
    score = raybow.evaluate(run, baseline="rule.py:safe")
    # An episode has ten steps, and goes through with a chance of 0.8 ** 10.
    assert len(score.returns) == 100 and 80 < len(score.faults) < 98 and "NaN" in score.faults[0]
    assert score.mean == pytest.approx(sum(2 * 0.8**step for step in range(1, 11)), abs=1.5)
    output = raybow_command("eval", run, "--baseline", "rule.py:safe")[1]
    assert f"[{len(score.faults)}% failed]" in output and "No verdict" in output and "beats" not in output

import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from raybow.actors.sources.envs.check import check
from raybow.actors.sources.envs.env_maker import EnvMaker

INVENTORY = Path(__file__).parents[4] / "examples" / "inventory.py"


class Gauge(gymnasium.Env):
    """Pays -1 and 3 by turns for four steps, and takes action 1 only. From step 2 it shows `shows`."""

    observation_space = spaces.Dict(
        level=spaces.Box(0, 0.1, (2,)), count=spaces.Discrete(5), action_mask=spaces.MultiBinary(2)
    )
    action_space = spaces.Discrete(2)

    def __init__(self, shows=None, noise=lambda env: env.np_random.random()):
        self.shows, self.noise = shows or {}, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert action == 1
        self.time += 1
        return self.observe(), -1 if self.time % 2 else 3, self.time == 4, False, {}

    def observe(self):
        usual = {"level": [0.1, self.noise(self) / 10], "count": self.time, "action_mask": [0, 1]}
        return usual | self.shows if self.time >= 2 else usual


def test_a_sound_environment_is_described():
    report = check(EnvMaker(Gauge), steps=10)
    assert (report.faults, report.notes) == ([], [])
    assert (report.steps, report.episode_lengths, report.episode_returns) == (10, [4, 4], [4, 4])
    assert (report.reward_min, report.reward_max, report.reward_mean_magnitude) == (-1, 3, 2)
    assert report.steps_per_second > 0


@pytest.mark.parametrize(
    ("shows", "message"),
    [
        ({"level": [0, 2]}, "'level' holds 2 at [1], outside its spec's bounds"),
        ({"count": 9}, "'count' holds 9, outside its spec's bounds 0..4"),
        ({"count": 1.5}, "'count' holds 1.5, which its spec's dtype int64 cannot hold"),
        ({"level": [0]}, "'level' has shape (1,)"),
        ({"level": [0, np.nan]}, "'level' holds NaN"),
        ({"action_mask": [0, 0]}, "'action_mask' allows no action"),
        ({"action_mask": [1, 0]}, "assert action == 1"),
    ],
)
def test_each_fault_is_named_once(shows, message):
    (fault,) = check(EnvMaker(Gauge, {"shows": shows}), steps=20).faults
    assert message in fault


def test_rounding_is_no_fault():
    class Rounded(Gauge):
        observation_space = spaces.Dict(
            Gauge.observation_space.spaces | {"level": spaces.Box(0, 1, (2,), float)}
        )

    assert check(EnvMaker(Rounded, {"shows": {"level": [-1e-17, 1.0000000000000002]}}), 20).faults == []
    assert check(EnvMaker(Rounded, {"shows": {"level": [0, 1.001]}}), 20).faults


def test_randomness_that_ignores_the_seed_is_a_fault():
    (fault,) = check(EnvMaker(lambda: Gauge(noise=lambda _: np.random.default_rng().random())), 20).faults
    assert "seed has no effect" in fault
    assert "'level' at step 0" in fault


def test_a_deterministic_environment_gets_a_note():
    report = check(EnvMaker(lambda: Gauge(noise=lambda _: 0)), steps=20)
    assert report.faults == []
    assert "seed has no effect" in report.notes[0]


def test_the_time_limit_cuts_the_play_short():
    report = check(EnvMaker(Gauge), steps=10**9, seconds=0)
    assert report.steps == 1
    assert "No episode ended" in report.notes[-1]


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "MinAtar/Breakout-v0", "bsuite:catch/0", f"{INVENTORY}:make"]
)
def test_real_environments_have_no_faults(env_id):
    report = check(EnvMaker(env_id))
    assert report.faults == []
    assert report.episode_lengths


def test_the_inventory_rule_beats_other_levels():
    inventory = runpy.run_path(str(INVENTORY))
    tuned, low, high = (inventory["mean_profit"](levels, 20) for levels in [(), (60, 90), (140, 170)])
    assert tuned > max(low, high, 0)

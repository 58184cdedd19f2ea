"""Tasks with rules that play them, well and badly."""

import gymnasium
import numpy as np
from coin_envs import Coin
from gymnasium import spaces


class Lock(gymnasium.Env):
    """Each step shows a blurred cue for one of four keys. A wrong one jams it; else the last one pays 1.

    Twelve further sensors show noise, so a search for what is new gets nowhere either.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (18,))
    action_space = spaces.Discrete(4)

    def __init__(self, length=20):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.jammed = 0, False
        return self.show(), {}

    def step(self, action):
        self.time, self.jammed = self.time + 1, self.jammed or action != self.key
        opened = self.time == self.length and not self.jammed
        return self.show(), float(opened), self.time == self.length, False, {"is_success": opened}

    def show(self):
        self.key = int(self.np_random.integers(4))
        cue = np.eye(4)[self.key] + self.np_random.uniform(-0.3, 0.3, 4)
        return np.float32([*cue, self.time, self.jammed, *self.np_random.normal(size=12)])


class Fumbler:
    """Opens a lock of 20 a quarter of the time."""

    def __init__(self):
        self.rng = np.random.default_rng()

    def __call__(self, observation):
        return (int(observation[:4].argmax()) + (self.rng.random() > 0.25 ** (1 / 20))) % 4


class Market(Coin):
    """The coin task, with a windfall that depends on the seed alone, and measures in the last info."""

    def __init__(self, bonus=0.0, windfall=100):
        self.bonus, self.windfall = bonus, windfall

    def step(self, action):
        observation, reward, ended, cut, _ = super().step(action)
        info = {
            "<b>late</b>\n": 3,
            "ok": np.True_,
            "costs": {"fuel": np.float32([0.5])},
            "name": "x",
            "nan": np.nan,
        }
        windfall = self.bonus + self.windfall * self.np_random.random()
        return observation, reward + ended * windfall, ended, cut, info


class Unpaid(Coin):
    """Pays nothing, and counts how often the action was the cue."""

    def reset(self, **options):
        self.hits = []
        return super().reset(**options)

    def pay(self, action):
        self.hits.append(np.mean(action == self.cue))
        return 0.0

    def step(self, action):
        return *super().step(action)[:4], {"agreement": np.mean(self.hits)}


class UnpaidParts(Unpaid):
    action_space = spaces.MultiDiscrete([30, 40, 50])


class Dial(Coin):
    action_space = spaces.Box(0, 1, (1,))

    def pay(self, action):
        assert action.dtype == np.float32
        return float(action[0])


def right(observation):
    return int(observation[0])


def right_in_parts(observation):
    return np.full(3, right(observation))


def wrong(observation):
    return 1 - int(observation[0])


def between_the_bins(observation):
    return [0.123]


def out_of_range(observation):
    return 7


def against_the_mask(observation, mask):
    return int(np.argmin(mask))


def first_legal(observation, info):
    return int(np.argmax(info["action_mask"]))


def broken(observation, info):
    return info["weather"]


class Counting:
    """Plays right for the first three steps of an episode."""

    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return right(observation) if self.steps <= 3 else wrong(observation)

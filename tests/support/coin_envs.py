"""The coin task, written in the many ways in which people write simulators.

It shows one of two cues on each of 10 steps, and pays 1 for the matching action. The best return is 10, and
chance gives 5.
"""

import json
import os
import random
import socket
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

FLOAT32_MAX = float(np.finfo(np.float32).max)


class Coin(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.toss(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.time += 1
        return self.toss(), reward, self.time == 10, False, self.info()

    def toss(self):
        self.cue = int(self.np_random.integers(2))
        return self.show()

    def show(self):
        return np.float32([self.cue])

    def pay(self, action):
        return float(action == self.cue)

    def info(self):
        return {}


class MaskedCoin(Coin):
    """Of the four actions, the cue's parity pays. One of each parity is illegal, by chance and unseen."""

    action_space = spaces.Discrete(4)

    def toss(self):
        self.legal = np.zeros(4, bool)
        self.legal[2 * self.np_random.integers(2, size=2) + [0, 1]] = True
        return super().toss()

    def pay(self, action):
        assert self.legal[action], "an illegal action was played"
        return float(action % 2 == self.cue)


class MaskMethod(MaskedCoin):
    def action_masks(self):
        assert self.time < 10, "the episode is over"
        return self.legal.tolist()


class MaskInfo(MaskedCoin):
    def info(self):
        return {"action_mask": self.legal.astype(np.int8)}


def wrapped_mask_method():
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.TimeLimit(MaskMethod(), 50))


class Toll(gymnasium.Env):
    """Two states take turns, each with one legal action, and cost 1 and 3. A finished episode has no mask."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = int(self.np_random.integers(2)), 0
        return np.float32([self.side]), {}

    def step(self, action):
        cost, self.side, self.time = 1.0 + 2 * self.side, 1 - self.side, self.time + 1
        return np.float32([self.side]), -cost, False, self.time == 2, {}

    def action_masks(self):
        return (np.arange(3) == self.side) & (self.time < 2)


class OldCoin(Coin):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class NoLastObservation(Coin):
    def step(self, action):
        observation, reward, done, *rest = super().step(action)
        return None if done else observation, reward, done, *rest


class Talkative(Coin):
    observation_space = spaces.Dict(cue=Coin.observation_space, mission=spaces.Text(20))

    def show(self):
        return {"cue": super().show(), "mission": "match"}


def coin_vector(mode, kind=Coin, streams=8):
    return gymnasium.vector.SyncVectorEnv([kind] * streams, autoreset_mode=mode)


class Listener(Coin):
    """Holds a socket of its own in `folder` for as long as it lives, as a simulator holds a port."""

    def __init__(self, folder, env_index):
        self.path = Path(folder, str(env_index))
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind(str(self.path))
        Path(folder, f"used-{env_index}").touch()

    def close(self):
        self.socket.close()
        self.path.unlink()


class EdgeCue(Coin):
    """The cue is in the last rows or columns of an image."""

    def __init__(self, side=64, axis=0):
        self.observation_space, self.axis = spaces.Box(0, 255, (side, side, 1), np.uint8), axis

    def show(self):
        image = np.zeros(self.observation_space.shape, np.uint8)
        image.swapaxes(0, self.axis)[-4:] = 255 * self.cue
        return image


class Board(Coin):
    """One cell holds code 1 or 2. `wall` is the code of the first row."""

    def __init__(self, side=8, wall=0):
        self.observation_space, self.wall = spaces.Box(0, 255, (side, side, 1), np.uint8), wall

    def show(self):
        board = np.zeros(self.observation_space.shape, np.uint8)
        board[0], board[2, 2] = self.wall, 1 + self.cue
        return board


class Sensor(Coin):
    """In 5% of the steps it reads the sentinel, and then either action pays."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, sentinel):
        self.sentinel = sentinel

    def show(self):
        self.blind = self.np_random.random() < 0.05
        return np.float32([self.sentinel if self.blind else self.cue + 0.1 * self.np_random.normal()])

    def pay(self, action):
        return float(self.blind or action == self.cue)


class TimeStamp(Coin):
    def __init__(self, declared="float64"):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), declared)

    def show(self):
        return np.array([1.7e9 + 30 * (2 * self.cue - 1)])


class Fractions(Coin):
    observation_space = spaces.Box(0, 1, (1,), np.int64)

    def show(self):
        return np.array([0.25 + 0.5 * self.cue])


_ONLY_ONE = Coin()


def same_object():
    return _ONLY_ONE


class Remote(Coin):
    """Distinct instances that all drive one simulator."""

    def reset(self, *, seed=None, options=None):
        return _ONLY_ONE.reset(seed=seed)

    def step(self, action):
        return _ONLY_ONE.step(action)


class UnseededRemote(Remote):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Unseeded(Coin):
    def toss(self):
        self.cue = int(np.random.default_rng().integers(2))
        return self.show()


class OnTheGlobalGenerator(Coin):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return super().reset()

    def toss(self):
        self.cue = int(np.random.randint(2))
        return self.show()


_GENERATOR = random.Random()


class OnAModulesGenerator(Coin):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            _GENERATOR.seed(seed)
        return super().reset()

    def toss(self):
        self.cue = _GENERATOR.randrange(2)
        return self.show()


def normalised():
    return gymnasium.wrappers.NormalizeObservation(Coin())


def moving_into(folder):
    os.chdir(folder)
    assert Path("model.txt").exists()
    return Coin()


class Everything(MaskInfo):
    """Has what format 1 read in another way: a small board of bytes, a float64, fractions, and a mask."""

    observation_space = spaces.Dict(
        board=spaces.Box(0, 255, (3, 3, 1), np.uint8),
        stamp=spaces.Box(0, np.inf, (), np.float64),
        share=spaces.Box(0, 2, (), np.int64),
    )

    def show(self):
        board = np.full((3, 3, 1), 1 + self.cue, np.uint8)
        return {"board": board, "stamp": 1e3 + self.time, "share": 0.75 * (1 + self.cue)}

    def pay(self, action):
        return float(action % 2 == self.cue)


class Panel(MaskInfo):
    """Has enough entries for the network to join them."""

    observation_space = spaces.Dict(
        {f"dial{n}": spaces.Box(0, 20, (1,)) for n in range(6)}
        | {f"lamp{n}": spaces.Discrete(2) for n in range(6)}
    )

    def show(self):
        dials = {f"dial{n}": np.float32([n + self.time]) for n in range(6)}
        return dials | {f"lamp{n}": (n + self.cue) % 2 for n in range(6)}


class Inquisitive(Coin):
    """Notes its environment variables and a draw from each global generator."""

    def __init__(self, folder):
        noted = {"variables": dict(os.environ), "draws": [random.random(), np.random.random()]}
        Path(folder, f"{os.getpid()}.json").write_text(json.dumps(noted))


class WithAnOpponent(Coin):
    def __init__(self, opponent):
        import raybow

        self.opponent = raybow.load_policy(opponent)

    def pay(self, action):
        return float(action == self.opponent.act(self.show()))

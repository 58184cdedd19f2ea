"""Small environments whose action values are known in closed form, and ones that misbehave on purpose."""

import os
import signal
import time
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium import spaces


class Payday(gymnasium.Env):
    """Pays 2 a step until a time limit of 10 steps. With discount 0.5, every value is 4."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, pay=2.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.array([self.time % 2], np.float32), self.pay, False, self.time == 10, {}


class Chain(gymnasium.Env):
    """Four states in a row. Action 6 moves on and pays `scale`, 5 quits with half of that, 7 with nothing.

    The observation is one array, changed in place, that reads up to 10,000.
    """

    observation_space = spaces.Box(0, 10_000, (1,), np.float64)
    action_space = spaces.Discrete(3, start=5)

    def __init__(self, scale=1.0):
        self.scale = scale
        self.reading = np.zeros(1)

    @staticmethod
    def observe(state):
        return np.array([2_500.0 * state])

    @staticmethod
    def values(state, discount):
        return np.array([0.5, sum(discount**k for k in range(4 - state)), 0.0])

    def reset(self, *, seed=None, options=None):
        self.state = 0
        self.reading[:] = self.observe(0)
        return self.reading, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state += action == 6
        self.reading[:] = self.observe(self.state)
        reward = {5: 0.5, 6: 1.0, 7: 0.0}[int(action)] * self.scale
        return self.reading, reward, action != 6 or self.state == 4, False, {}


class Quiz(gymnasium.Env):
    """So many rounds, which the observation does not count. One cell of a random board names the action."""

    observation_space = spaces.Box(0, 2, (4, 4, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, rounds=10, truly_ends=True):
        self.rounds, self.truly_ends = rounds, truly_ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal(), {}

    def deal(self):
        self.board = self.np_random.integers(3, size=(4, 4, 1), dtype=np.uint8)
        return self.board

    def step(self, action):
        self.time, reward = self.time + 1, float(action == self.board[1, 2, 0])
        over = self.time == self.rounds
        return self.deal(), reward, over and self.truly_ends, over and not self.truly_ends, {}


class Gamble(gymnasium.Env):
    """One step. Action 0 pays 4 with chance 1/4, which is 1 on average; action 1 always pays 0.8."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pulls = getattr(self, "pulls", 0)
        return 0, {}

    def step(self, action):
        # Exactly every fourth pull wins, so that the replay's mean is the true one.
        self.pulls += action == 0
        return 0, 0.8 if action else 4.0 * (self.pulls % 4 == 0), True, False, {}


class Forbidden(dm_env.Environment):
    """Two steps with actions -1..1. Action 1 pays 10 on the first step and is masked on the second.

    The network is never told the step apart from the mask, so its value for the masked action stays high.
    """

    def observation_spec(self):
        return {"body": (specs.Array((), np.float64),), "action_mask": specs.Array((3,), np.int8)}

    def action_spec(self):
        return specs.BoundedArray((), np.int32, -1, 1)

    @staticmethod
    def observe(time):
        return {
            "body": (np.float64(time),),
            "action_mask": np.array([[1, 1, 1], [1, 1, 0], [0, 0, 0]][time], np.int8),
        }

    def reset(self):
        self.time = 0
        return dm_env.restart(self.observe(0))

    def step(self, action):
        assert self.observe(self.time)["action_mask"][action + 1], "a masked action was played"
        self.time += 1
        if self.time == 1:
            return dm_env.transition(10.0 * (action == 1), self.observe(1))
        return dm_env.termination(-4.0 if action == 0 else -6.0, self.observe(2))


class Signpost(gymnasium.Env):
    """The observation shows the action that pays 1. Episodes last 10 steps, and are the same each time."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)
    SIGNS = (0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.SIGNS[0], {}

    def step(self, action):
        reward = float(action == self.SIGNS[self.time])
        self.time += 1
        return self.SIGNS[self.time], reward, self.time == 10, False, {}


def always_left(observation):
    return 0


class Spy(Signpost):
    """Leaves files in `folder` that say what happened to it, and obeys files that tell it to misbehave."""

    def __init__(self, folder, seed):
        self.folder, self.name = Path(folder), f"{os.getpid()}-{seed}"
        (self.folder / f"made-{self.name}").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))

    def told(self, what):
        """Each order is obeyed once, by the process that it names."""
        try:
            (self.folder / f"{what}-{os.getpid()}").unlink()
        except FileNotFoundError:
            return False
        return True

    def reset(self, *, seed=None, options=None):
        if self.told("hang"):
            time.sleep(3_600)
        return super().reset()

    def step(self, action):
        if self.time == 5 and self.told("raise"):
            raise OSError("the simulator tripped")
        return super().step(action)

    def close(self):
        (self.folder / f"closed-{self.name}").touch()


class Flaky(Payday):
    """Raises in the middle of every other episode or so. Learnt as an ending, that would lower the values."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return super().reset()

    def step(self, action):
        if self.np_random.random() < 0.1:
            raise OSError("the simulator tripped")
        return super().step(action)


class Poisonous(Signpost):
    def step(self, action):
        return 0, float("nan"), False, False, {}


class Doomed(Signpost):
    def step(self, action):
        os.kill(os.getpid(), signal.SIGSEGV)


class Dashboard(gymnasium.Env):
    """One step. Each part of the action pays for matching one entry of the observation."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (2, 6, 5), np.uint8),
        rest=spaces.Tuple(
            [spaces.MultiBinary(3), spaces.Discrete(3, start=-1), spaces.Box(0, 1e4, (), np.float64)]
        ),
    )
    action_space = spaces.MultiDiscrete([2, 3, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        bright, dial, high = self.wanted = self.np_random.integers([2, 3, 2])
        camera = np.full((2, 6, 5), 200 * bright, np.uint8)
        self.seen = {"camera": camera, "rest": (np.int8([0, 1, 0]), dial - 1, np.array(9_000.0 + 100 * high))}
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, float(np.sum(action == self.wanted)), True, False, {}


class Sluggish(Signpost):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


class Screen(gymnasium.Env):
    """On each of 10 steps a square shows on the left or the right, and naming its side pays 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (64, 64), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, noise=False):
        self._noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time = 0
        return self._show(), {}

    def step(self, action):
        self._time += 1
        reward = float(action == self._side)
        return self._show(), reward, self._time == 10, False, {}

    def _show(self):
        self._side, row = self.np_random.integers(2), self.np_random.integers(56)
        screen = self.np_random.integers(200 if self._noise else 1, size=(64, 64), dtype=np.uint8)
        screen[row : row + 8, 8 + 40 * self._side :][:, :8] = 255
        return screen

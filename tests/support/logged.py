"""A small plant whose values are known, and its logs."""

import csv

import gymnasium
import numpy as np

from raybow.settings.resolve import resolve

STEPS = 10
MODES = ["Eco", "Rush", "Stop"]


class Plant(gymnasium.Env):
    """Mode 0 pays 0.5 and mode 1 the load, give or take some luck. Mode 2 pays 3, and is seldom legal."""

    observation_space = gymnasium.spaces.Dict(
        {"load": gymnasium.spaces.Box(0, 1, ()), "action_mask": gymnasium.spaces.MultiBinary(3)}
    )
    action_space = gymnasium.spaces.Discrete(3)
    BEST = STEPS * (0.1 * 3 + 0.125 + 0.4 * 0.7 + 0.125)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert action < 2 or self.load > 0.9
        reward, self.time = [0.5, self.load, 3][action] + self.np_random.normal(0, 0.1), self.time + 1
        return self._observe(), reward, False, self.time == STEPS, {}

    def _observe(self):
        self.load = round(self.np_random.random(), 3)
        return {"load": np.float32(self.load), "action_mask": np.int8([1, 1, self.load > 0.9])}


def careful(observation):
    return int(observation["load"] > 0.8)


def rows(episodes, noise=0.6):
    """With words for the action and in the observation, and a mask whose columns are in another order."""
    env, rng = Plant(), np.random.default_rng(0)
    for episode in range(episodes):
        seen, _ = env.reset(seed=episode)
        for _ in range(STEPS):
            mask = seen["action_mask"]
            action = rng.choice(mask.nonzero()[0]) if rng.random() < noise else careful(seen)
            row = {"episode": episode, "<b>load</b>": env.load, "shift": ["day", "night"][episode % 2]}
            row |= {f"action_mask_{MODES[at]}": mask[at] for at in (2, 0, 1)}
            seen, reward, *_ = env.step(action)
            yield row | {"action": MODES[action], "reward": round(reward, 3)}


def write(path, records):
    records = list(records)
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return path


def plan_of(path, env=None, **settings):
    return resolve(None, env, {"data.path": str(path), **settings}, processes="one")

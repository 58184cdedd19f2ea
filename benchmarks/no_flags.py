"""Trains with nothing but an environment's name, and scores the policy on fresh episodes.

Usage: python benchmarks/no_flags.py [ENV ...] [--seeds N ...] [--inline] [--set KEY=VALUE]... [--out DIR]
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean

import raybow
from raybow.actors.sources.envs.source import EnvSource
from raybow.settings import yaml_text

# Steps allowed, the mean return to reach, and the episodes that measure it. Two goals are 90% of the
# optimum: 0.744 within FrozenLake's 100 steps, and 7.93 for Taxi.
TASKS = {
    "Acrobot-v1": (100_000, -100, 100),
    "LunarLander-v3": (300_000, 200, 100),
    "bsuite:catch/0": (50_000, 0.95, 500),
    "FrozenLake-v1": (300_000, 0.67, 1_000),
    "Taxi-v4": (300_000, 7.14, 1_000),
    "minigrid:MiniGrid-DoorKey-5x5-v0": (100_000, 0.9, 100),
}
FRESH_SEED = 1_000_003


def score(directory: Path, name: str, episodes: int) -> float:
    policy, env = raybow.load_policy(directory), EnvSource(name).make(FRESH_SEED)
    returns = []
    for _ in range(episodes):
        step, total = env.reset(), 0.0
        while not step.last():
            step = env.step(policy.act(step.observation))
            total += step.reward
        returns.append(total)
    return fmean(returns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--inline", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    overrides = {key: yaml_text.parse(value, key) for key, value in (a.split("=", 1) for a in arguments.set)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.envs:
            steps, goal, episodes = TASKS[name]
            for seed in arguments.seeds:
                started = time.monotonic()
                out = Path(arguments.out or scratch) / f"{name.replace('/', '-')}-{seed}"
                settings = {"steps": steps, "seed": seed} | overrides
                raybow.train(env=name, out=out, inline=arguments.inline, overrides=settings, progress=False)
                seconds, mean = time.monotonic() - started, score(out, name, episodes)
                verdict = "reached" if mean >= goal else "MISSED"
                print(f"{name}, seed {seed}: {mean:.4g} ({verdict} {goal}), {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()

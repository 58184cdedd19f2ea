"""Kills a random worker every 20 s on MinAtar Breakout, and compares with calm runs.

Usage: python benchmarks/chaos.py chaos [SEED]
       python benchmarks/chaos.py calm STEPS SEED...
"""

import os
import random
import signal
import sys
import time
from collections import defaultdict
from statistics import fmean

from runs import Row, family, train

RECIPE = "minatar --env MinAtar/Breakout-v0 --set replay.compress=true --set actors.inference=central"
PERIOD_SECONDS, KILLS = 20, 30


def is_back(status: Row, victim: Row) -> bool:
    return any(
        w["role"] == victim["role"] and w["pid"] != victim["pid"] and w["ready"] for w in status["workers"]
    )


def chaos(seed: str = "0") -> None:
    rng, recoveries, seen = random.Random(int(seed)), defaultdict(list), set()
    # With a kill every 20 s, checkpoints a minute apart would let the learner keep next to nothing.
    with train(
        f"{RECIPE} --seed {seed} --steps 1e9 --set stop.seconds=620 --set checkpoint.period_seconds=5"
    ) as run:
        while run.status()["state"] == "starting":
            time.sleep(0.1)
        start, down = time.monotonic(), []
        kills = 0
        while run.going():
            status, now = run.status(), time.monotonic()
            seen.update(family(run.process))
            if kills < KILLS and now >= start + PERIOD_SECONDS * (kills + 0.5):
                victim = rng.choice([worker for worker in status["workers"] if worker["ready"]])
                os.kill(victim["pid"], signal.SIGKILL)
                down.append((victim, now))
                kills += 1
            for victim, killed_at in [each for each in down if is_back(status, each[0])]:
                recoveries[victim["role"]].append(now - killed_at)
                down.remove((victim, killed_at))
            time.sleep(0.25)
        run.wait()
        status = run.status()
        left = sum(process.is_running() for process in seen)
        for role, seconds in recoveries.items():
            print(
                f"{role}: {len(seconds)} kills, back in {fmean(seconds):.1f} s ({max(seconds):.1f} at most)"
            )
        print(f"{kills} kills, {status['restarts']} restarts, {left} processes left")
        print(f"return {status['eval_return']:.1f} after {status['env_steps']} steps")


def calm(steps: str, *seeds: str) -> None:
    """Inline, which takes one core, so that seeds can run side by side."""
    for seed in seeds:
        with train(f"{RECIPE} --seed {seed} --steps {steps} --inline") as run:
            run.wait()
            print(f"seed {seed}:", *(f"{row['eval_return']:.1f}" for row in run.metrics("eval")), flush=True)


if __name__ == "__main__":
    {"chaos": chaos, "calm": calm}[sys.argv[1]](*sys.argv[2:])

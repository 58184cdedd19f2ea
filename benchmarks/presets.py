"""Times the presets on Ray, from command to exit.

Usage: python benchmarks/presets.py cartpole [DIR] | atari

With DIR, the five CartPole runs are kept there.
"""

import shutil
import sys
from statistics import fmean, median

from runs import train


def cartpole(keep: str | None = None) -> None:
    times = []
    for seed in range(5):
        with train(f"cartpole --seed {seed}") as run:
            times.append(run.wait())
            status = run.status()
            print(f"{seed}: {status['eval_return']:.1f} at step {status['env_steps']:,}, {times[-1]:.1f} s")
            if keep:
                shutil.copytree(run.directory, f"{keep}/cartpole-{seed}")
    print(f"median {median(times):.1f} s")


def atari() -> None:
    rates: dict[str, list[float]] = {"true": [], "false": []}
    for compress in ("true", "false", "false", "true"):
        sizes = "--steps 6000 --set replay.min_size=2000 --set replay.capacity=50000 --set eval.episodes=1"
        with train(f"atari {sizes} --set eval.max_episode_steps=10 --set replay.compress={compress}") as run:
            run.wait()
            rates[compress].append(run.rate("updates"))
            waiting = fmean(row["learner_wait_share"] for row in run.metrics("train")[:-1])
            print(
                f"compress={compress}: {rates[compress][-1]:.1f} updates/s, the learner waits {waiting:.1%}"
            )
    print(f"{fmean(rates['true']) / fmean(rates['false']):.1%} of the rate is kept under compression")


if __name__ == "__main__":
    {"cartpole": cartpole, "atari": atari}[sys.argv[1]](*sys.argv[2:])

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
    with train("atari --env ALE/Pong-v5 --steps 26000") as run:
        run.wait()
        waiting = fmean(row["learner_wait_share"] for row in run.metrics("train")[:-1])
        print(f"{run.rate('updates'):.1f} updates/s, the learner waits {waiting:.1%} of the time")
        print(f"{run.status()['replay_bytes'] / 1_000_000:,.0f} bytes a transition")


if __name__ == "__main__":
    {"cartpole": cartpole, "atari": atari}[sys.argv[1]](*sys.argv[2:])

"""What the defaults do with no flags, beside the race.

Usage: python benchmarks/defaults.py start|collapse|sparse|slow|share [SEED ...] [-- FLAG ...]

start     seconds from the command to the first update, in the second of two runs
collapse  CartPole's evaluations under 400 after its first of 475, up to 200,000 steps
sparse    steps to 0.9 in two mazes and in bsuite's deep sea of size 20
slow      steps to solve Acrobot, as it is and at 100 steps/s
share     the evaluator's share of a run's processor time
"""

import contextlib
import sys
import time
from pathlib import Path

import gymnasium
import psutil
from rules import steps_to
from runs import family, train

SPARSE = ("minigrid:MiniGrid-DoorKey-8x8-v0", "minigrid:MiniGrid-KeyCorridorS3R1-v0", "bsuite:deep_sea/5")


def slow_acrobot() -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(gymnasium.make("Acrobot-v1"), lambda r: time.sleep(0.01) or r)


def start(seed: int, flags: str) -> None:
    for _ in range(2):
        with train(f"--env CartPole-v1 --seed {seed} --set learner.report_period_updates=1 {flags}") as run:
            while not (run.directory / "metrics.jsonl").exists() or not run.metrics("train"):
                time.sleep(0.03)
            seconds = time.monotonic() - run.started
    print(f"{seconds:.1f} s")


def collapse(seed: int, flags: str) -> None:
    with train(f"--env CartPole-v1 --steps 200000 --seed {seed} {flags}") as run:
        run.wait()
        returns = [row["eval_return"] for row in run.metrics("eval")]
    later = next((returns[index + 1 :] for index, mean in enumerate(returns) if mean >= 475), [])
    print(f"seed {seed}: {sum(mean < 400 for mean in later)} of {len(later)}", flush=True)


def sparse(seed: int, flags: str) -> None:
    for env in SPARSE:
        print(env, end="")
        steps_to(f"--env {env} --steps 500000 {flags}", 0.9, seed)


def slow(seed: int, flags: str) -> None:
    for label, env in (("fast", "Acrobot-v1"), ("slow", f"{Path(__file__).absolute()}:slow_acrobot")):
        print(label, end="")
        steps_to(f"--env {env} {flags}", -100, seed)


def share(seed: int, flags: str) -> None:
    for env in ("CartPole-v1", "LunarLander-v3", "Blackjack-v1"):
        seconds, evaluator = {}, None
        with train(f"--env {env} --seed {seed} {flags}") as run:
            while run.going():
                for process in family(run.process):
                    with contextlib.suppress(psutil.Error):
                        seconds[process.pid] = sum(process.cpu_times()[:2])
                evaluator = next(
                    (w["pid"] for w in run.status()["workers"] if w["role"] == "evaluator"), evaluator
                )
                time.sleep(0.2)
        print(
            f"{env}: {seconds[evaluator] / sum(seconds.values()):.1%} of {sum(seconds.values()):.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    numbers, _, given_flags = " ".join(sys.argv[2:]).partition("-- ")
    for number in numbers.split() or range(5 if sys.argv[1] == "collapse" else 3):
        {part.__name__: part for part in (start, collapse, sparse, slow, share)}[sys.argv[1]](
            int(number), given_flags
        )

"""The race against Stable-Baselines3's PPO: seconds until fresh episodes confirm a task's goal."""

import math
import subprocess
from pathlib import Path
from statistics import geometric_mean, median

from peers.tasks import FRESH_EPISODES, TASKS, confirms
from runs import train

MOST_SECONDS = 300


def ours(name: str, seed: int) -> float:
    """From command to exit. A run that fresh episodes do not bear out has never got there."""
    import raybow

    env, goal, _ = TASKS[name]
    with train(
        f"--env {env} --seed {seed} --set stop.return={goal} --set stop.seconds={MOST_SECONDS}"
    ) as run:
        seconds, status = run.wait(), run.status()
        score = raybow.evaluate(run.directory, episodes=FRESH_EPISODES, seed=seed)
    won = status["eval_return"] >= goal and confirms(score.returns, goal)
    result = f"{status['env_steps']:,} steps, {score.mean:.3g}" + ", NOT THERE" * (not won)
    print(f"{name}, seed {seed}: raybow {seconds:.1f} s, {result}")
    return seconds if won else math.inf


def theirs(python: Path, name: str, seed: int, most_seconds: float) -> tuple[float, bool]:
    """One that is stopped counts with the time that it had, which is too little."""
    command = [python, "run_ppo.py", name, str(seed), str(most_seconds)]
    output = subprocess.check_output(
        command, cwd=Path(__file__).with_name("peers"), stderr=subprocess.DEVNULL
    )
    steps, seconds, reached, mean = map(float, output.splitlines()[-1].split())
    result = f"{steps:,.0f} steps, {mean:.3g}" + ", STOPPED" * (not reached)
    print(f"{name}, seed {seed}: PPO {seconds:.1f} s, {result}")
    return seconds, bool(reached)


def race(python: Path, names: list[str], repeats: int, patience: float) -> None:
    """PPO is stopped at `patience` times raybow's median."""
    from raybow.common.tensorflow.startup import import_tensorflow

    import_tensorflow(1)
    ratios = {}
    for name in names or TASKS:
        own = median(ours(name, seed) for seed in range(repeats))
        peer: list[tuple[float, bool]] = []
        # Once most seeds have been stopped, the others cannot move the median.
        while len(peer) < repeats and sum(not reached for _, reached in peer) <= repeats / 2:
            # Nor can a seed by going on beyond the times of most.
            enough = sorted(seconds for seconds, _ in peer)[repeats // 2 :]
            peer.append(theirs(python, name, len(peer), min(MOST_SECONDS, patience * own, *enough)))
        ratios[name] = median(seconds for seconds, _ in peer) / own
        bound = "over " * (sum(not reached for _, reached in peer) > repeats / 2)
        print(
            f"{name}: {own:.1f} s against {ratios[name] * own:.1f} s, {bound}{ratios[name]:.2f} x",
            flush=True,
        )
    for label, mean in means(ratios).items():
        print(f"geometric mean against {label}: {mean:.2f} x")


def means(ratios: dict[str, float]) -> dict[str, float]:
    """One mean over all tasks would pass a win over an untuned PPO off as one over a tuned PPO."""
    groups: dict[str, list[float]] = {}
    for name, ratio in ratios.items():
        groups.setdefault("tuned PPO" if TASKS[name].ppo_is_tuned else "untuned PPO", []).append(ratio)
    return {label: geometric_mean(group) if all(group) else 0.0 for label, group in groups.items()}

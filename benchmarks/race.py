"""The race against tuned PPO and SAC: seconds until fresh episodes confirm a task's goal."""

import math
import subprocess
from pathlib import Path
from statistics import geometric_mean, median

from peers.tasks import FRESH_EPISODES, LONG, TASKS, confirms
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
    result = f"{status['env_steps']:,} steps, {score.mean:.4g}" + ", NOT THERE" * (not won)
    print(f"{name}, seed {seed}: raybow {seconds:.1f} s, {result}", flush=True)
    return seconds if won else math.inf


def theirs(python: Path, peer: str, name: str, seed: int, most_seconds: float) -> tuple[float, bool]:
    """One that is stopped counts with the time that it had, which is too little."""
    command = [python, "run_race.py", peer, name, str(seed), str(most_seconds)]
    output = subprocess.check_output(
        command, cwd=Path(__file__).with_name("peers"), stderr=subprocess.DEVNULL
    )
    steps, seconds, reached, mean = map(float, output.splitlines()[-1].split())
    result = f"{steps:,.0f} steps, {mean:.4g}" + ", STOPPED" * (not reached)
    print(f"{name}, seed {seed}: {peer} {seconds:.1f} s, {result}", flush=True)
    return seconds, bool(reached)


def their_median(python: Path, peer: str, name: str, repeats: int, most_seconds: float) -> tuple[float, bool]:
    """The seconds, and whether they are only a lower bound."""
    runs: list[tuple[float, bool]] = []
    # Once most seeds have been stopped, the others cannot move the median.
    while len(runs) < repeats and sum(not reached for _, reached in runs) <= repeats / 2:
        # Nor can a seed by going on beyond the times of most.
        enough = sorted(seconds for seconds, _ in runs)[repeats // 2 :]
        runs.append(theirs(python, peer, name, len(runs), min([most_seconds, *enough])))
    return median(seconds for seconds, _ in runs), sum(not reached for _, reached in runs) > repeats / 2


def race(python: Path, names: list[str], repeats: int, patience: float) -> None:
    """A peer is stopped at `patience` times raybow's median."""
    from raybow.common.tensorflow.startup import import_tensorflow

    import_tensorflow(1)
    ratios: dict[str, list[float]] = {"PPO": [], "SAC": []}
    for name in names or TASKS:
        own = median(ours(name, seed) for seed in range(repeats))
        for peer in list(ratios)[: 1 + TASKS[name].continuous]:
            seconds, stopped = their_median(python, peer, name, repeats, min(MOST_SECONDS, patience * own))
            print(f"{name}: sooner than {peer} by {'over ' * stopped}{seconds / own:.2f} x", flush=True)
            ratios[peer] += [seconds / own] * (name in LONG)
    for peer, each in ratios.items():
        if each:
            mean = geometric_mean(each) if all(each) else 0
            print(f"geometric mean against {peer}, without the short tasks: {mean:.2f} x")

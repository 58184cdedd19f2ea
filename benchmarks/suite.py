"""Trains with no flags but a task's length, and says how much of the way to the best each policy has come.

Usage: python benchmarks/suite.py [TASK ...] [--held-out] [--seeds N ...] [-- FLAG ...]

The way starts at a problem's usual rule, or else at chance. The best policy of a run plays fresh episodes,
with the same seeds as both ends. MuJoCo's tasks need `gymnasium[mujoco]`.
"""

import argparse
import inspect
from collections.abc import Callable
from statistics import fmean, median
from typing import Any, NamedTuple

import gymnasium
from problems import operations, rounds
from runs import parse_tasks, train

import raybow

Act = Callable[[Any, gymnasium.Env], Any]


class Task(NamedTuple):
    env: type[gymnasium.Env] | str
    steps: int | None = None  # by default the run's own
    episodes: int = 300


def _tasks(module: Any, names: str, steps: int | None = None) -> dict[str, Task]:
    return {name: Task(getattr(module, name), steps) for name in names.split()}


TUNING = (
    _tasks(operations, "PaidRouting Dispatch Stock Battery Changeovers")
    | _tasks(rounds, "Wide OffCentre Quantity Masked Board", 40_000)
    | {name: Task(f"{name}-v5", 100_000, 10) for name in ("HalfCheetah", "Hopper")}
)
# No default may be chosen by these.
HELD_OUT = _tasks(operations, "Admission Maintenance Pricing") | {
    name: Task(f"{name}-v5", 100_000, 10) for name in ("Walker2d", "Ant")
}


def score(task: Task, act: Act) -> float:
    env, returns = gymnasium.make(task.env) if isinstance(task.env, str) else task.env(), []
    for seed in range(task.episodes):
        (observation, _), total, over = env.reset(seed=seed), 0.0, False
        while not over:
            observation, reward, *ends, _ = env.step(act(observation, env))
            total, over = total + reward, any(ends)
        returns.append(total)
    return fmean(returns)


def mask_of(env: gymnasium.Env) -> Any:
    return env.action_masks() if hasattr(env, "action_masks") else None


def learnt(task: Task, seed: int, flags: list[str]) -> tuple[float, float]:
    """The return, and the seconds from command to exit."""
    env = task.env if isinstance(task.env, str) else f"{inspect.getfile(task.env)}:{task.env.__name__}"
    with train(
        f"--env {env} --seed {seed} {f'--steps {task.steps}' * bool(task.steps)} {' '.join(flags)}"
    ) as run:
        seconds, policy = run.wait(), raybow.load_policy(run.directory)
        return score(task, lambda observation, env: policy.act(observation, mask_of(env))), seconds


def verdict(task: Task, earned: float) -> str:
    if isinstance(task.env, str):
        return ""
    if issubclass(task.env, rounds.Rounds):
        chance = score(task, lambda _, env: env.at_random())
        return f"; chance {chance:.2f}; {(earned - chance) / (10 - chance):.0%} of the way"
    rule = score(task, lambda observation, env: env.rule(observation))
    text = f"; the rule {rule:,.1f} ({(earned - rule) / abs(rule):+.1%})"
    if issubclass(task.env, operations.Problem):
        best = score(task, lambda observation, env: env.optimum(observation))
        text += f"; the optimum {best:,.1f}; {(earned - rule) / (best - rule):.0%} of the way"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true")
    arguments, flags = parse_tasks(parser)
    tasks = HELD_OUT if arguments.held_out else TUNING
    for name in arguments.tasks or tasks:
        runs = [learnt(tasks[name], seed, flags) for seed in arguments.seeds]
        each = ", ".join(f"{earned:,.2f} in {seconds:.0f} s" for earned, seconds in runs)
        print(f"{name}: {each}{verdict(tasks[name], median(earned for earned, _ in runs))}", flush=True)


if __name__ == "__main__":
    main()

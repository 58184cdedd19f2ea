"""Learns from logs of 100,000 rows, and holds each policy and its estimate against the simulator.

Usage: python benchmarks/logs.py [TASK/LOG ...] [--seeds N ...] [--folder DIR] [-- FLAG ...]
       python benchmarks/logs.py reading | simulator

A log comes from a noisy rule, from a mix of a good and a bad one, or from a good one. They are kept in
the folder, where `peers/run_d3rlpy.py` finds them too.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import duckdb
from runs import Run, parse_tasks, train

import raybow

HERE = Path(__file__).parent
RULES, SHOP = HERE / "problems/controllers.py", HERE.parent / "examples/inventory.py"
ROWS, EPISODES = 100_000, 200


class Task(NamedTuple):
    env: str
    good: str
    bad: str
    noise: float
    online: float  # what raybow earns with the simulator
    lengths: tuple[int, int, int]  # of a noisy, a good and a bad episode, at least


TASKS = {
    "CartPole": Task("CartPole-v1", f"{RULES}:balance", f"{RULES}:lean", 0.6, 500, (90, 450, 35)),
    "LunarLander": Task("LunarLander-v3", f"{RULES}:land", f"{RULES}:drop", 0.3, 270, (250, 200, 80)),
    "Shop": Task(f"{SHOP}:make", f"{SHOP}:order_up_to", f"{RULES}:order_daily", 0.3, 2_080, (56, 56, 56)),
}
KINDS = ("noisy", "mixed", "good")
_MIXED_NOISE = 0.05


def log_of(name: str, kind: str, seed: int, folder: Path) -> Path:
    """Whole episodes, with about `ROWS` rows. In a mix, each controller has half of the rows."""
    task, path = TASKS[name], folder / f"{name}-{kind}-{seed}.parquet"
    noisy, good, bad = task.lengths
    sources = {
        "noisy": [(task.good, task.noise, noisy)],
        "mixed": [(task.good, _MIXED_NOISE, good), (task.bad, _MIXED_NOISE, bad)],
        "good": [(task.good, 0, good)],
    }[kind]
    if path.exists():
        return path
    with tempfile.TemporaryDirectory() as scratch:
        rows, parts = ROWS // len(sources), []
        for number, (rule, noise, length) in enumerate(sources):
            out, flags = f"{scratch}/{number}.parquet", f"--noise {noise} --seed {2 * seed + number}"
            Run(
                folder, f"record {task.env} --policy {rule} --episodes {rows // length} {flags} --out {out}"
            ).wait()
            parts.append(
                f"SELECT * REPLACE (2 * episode + {number} AS episode) FROM '{out}' "
                f"WHERE episode <= (SELECT max(episode) FROM (FROM '{out}' LIMIT {rows}))"
            )
        duckdb.sql(" UNION ALL ".join(parts)).write_parquet(str(path))
    return path


def learn(name: str, kind: str, seed: int, folder: Path, flags: list[str]) -> None:
    task, log = TASKS[name], log_of(name, kind, seed, folder)
    with train(f"--data {log} --seed {seed} {' '.join(flags)}") as run:
        seconds, final = run.wait(), run.status()["final"]
        truth = raybow.evaluate(run.directory, env=task.env, episodes=EPISODES).mean
    (low, high), logged = final["interval"], final["logged"]["mean"]
    way = f", {(truth - logged) / (task.online - logged):.0%} of the way" if kind != "good" else ""
    print(
        f"{name}/{kind}, seed {seed}, {seconds:.0f} s: {truth:,.1f} against the log's {logged:,.1f}{way}; "
        f"estimate {final['mean']:,.0f} ({low:,.0f} to {high:,.0f}) "
        f"{'holds' if low <= truth <= high else 'MISSES'}; "
        f"seen {final['seen']:.0%}; {final['verdict']}",
        flush=True,
    )


def with_a_simulator(seed: int, folder: Path, flags: list[str]) -> None:
    """The simulator's steps until fresh episodes prove a return of 200."""
    env = TASKS["LunarLander"].env
    for data in (f"--data {log_of('LunarLander', 'mixed', seed, folder)}", ""):
        with train(f"--env {env} {data} --seed {seed} --set stop.return=200 {' '.join(flags)}") as run:
            seconds, status = run.wait(), run.status()
        steps, earned = status["env_steps"], status["final"]["mean"]
        print(
            f"seed {seed}, {'with' if data else 'no'} log: {earned:.0f} after {steps:,} steps and "
            f"{seconds:.0f} s",
            flush=True,
        )


def reading(folder: Path) -> None:
    """Of interleaved episodes, from the command to a checked log that is ready to be played back."""
    columns = ", ".join(f"round(random(), 6) AS x{number}" for number in range(8))
    for suffix in ("csv", "parquet"):
        for rows in (1_000_000, 10_000_000):
            path = folder / f"{rows}.{suffix}"
            duckdb.execute(
                f"COPY (SELECT range // 20000 * 100 + range % 100 AS episode, {columns}, floor(4 * "
                "random())::INT "
                f"AS action, round(random(), 3) AS reward FROM range({rows})) TO '{path}'"
            )
            started = time.monotonic()
            Run(folder, f"train --data {path} --dry-run").wait()
            print(f"{rows:,} rows of {suffix}: {time.monotonic() - started:.1f} s", flush=True)
            path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/logs"))
    arguments, flags = parse_tasks(parser)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.tasks == ["reading"]:
        return reading(arguments.folder)
    for seed in arguments.seeds:
        if arguments.tasks == ["simulator"]:
            with_a_simulator(seed, arguments.folder.absolute(), flags)
            continue
        for each in arguments.tasks or [f"{name}/{kind}" for name in TASKS for kind in KINDS]:
            learn(*each.split("/"), seed, arguments.folder.absolute(), flags)


if __name__ == "__main__":
    main()

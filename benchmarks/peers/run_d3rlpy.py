"""d3rlpy's DiscreteCQL with its defaults, on a log that `logs.py` has written.

Usage: python run_d3rlpy.py LOG ENV SEED SECONDS

Prints its true return after each 5,000 updates, with the seconds of training so far. It is given the mask
when it acts, which d3rlpy itself cannot take.
"""

import runpy
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import pandas
import structlog
import torch

UPDATES, EPISODES = 5_000, 50


def true_return(algorithm: d3rlpy.algos.DiscreteCQL, name: str) -> float:
    file, _, factory = name.rpartition(":")
    envs = [runpy.run_path(file)[factory]() if file else gymnasium.make(name) for _ in range(EPISODES)]
    playing, total = {env: env.reset(seed=seed)[0] for seed, env in enumerate(envs)}, 0.0
    while playing:
        seen = [x if isinstance(x, dict) else {"observation": x} for x in playing.values()]
        rows = np.float32([np.hstack([x[key] for key in sorted(x) if key != "action_mask"]) for x in seen])
        with torch.no_grad():
            values = algorithm.impl._q_func_forwarder.compute_expected_q(torch.from_numpy(rows)).numpy()
        for env, x, own in zip(list(playing), seen, values, strict=True):
            playing[env], reward, *ends, _ = env.step(
                int(np.where(x.get("action_mask", np.ones(len(own)))[: len(own)], own, -np.inf).argmax())
            )
            total += reward
            if any(ends):
                del playing[env]
    return total / EPISODES


def main(log: str, env: str, seed: str, most_seconds: str) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    started, rows = time.monotonic(), pandas.read_parquet(log)
    others = [
        name
        for name in rows
        if name.startswith("action") or name in ("episode", "reward", "terminated", "truncated")
    ]
    columns = (rows[name].to_numpy() for name in ("action", "reward", "terminated", "truncated"))
    data = d3rlpy.dataset.MDPDataset(rows.drop(columns=others).to_numpy(np.float32), *columns)
    d3rlpy.seed(int(seed))
    algorithm, seconds = d3rlpy.algos.DiscreteCQLConfig().create(), 0.0
    while seconds < float(most_seconds):
        quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
        algorithm.fit(data, UPDATES, UPDATES, **quiet)
        seconds += time.monotonic() - started
        print(f"{seconds:.0f} s: {true_return(algorithm, env):.0f}", end="; ", flush=True)
        started = time.monotonic()
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])

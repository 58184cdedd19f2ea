"""The steps per second of a whole run, beside those that its simulators, inference and update allow alone.

Usage: python benchmarks/rates.py [PRESET] [--env ENV] [--set KEY=VALUE ...] [--free]

With --free, inference is central, its network costs nothing, and nothing is learnt. That is for Atari.
"""

import argparse
import contextlib
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from runs import steady_rate, train

from raybow import api
from raybow.actors.inference.slot import Request
from raybow.actors.sources.envs.make import make_batch
from raybow.settings import yaml_text
from raybow.settings.machine import Machine
from raybow.settings.plan import Plan

SECONDS = 10
FREE = {
    "actors.inference": "central",
    "network.torso": f"{Path(__file__).absolute()}:no_network",
    "network.hidden": [1],
    "replay.capacity": 1_000_000,
    "replay.min_size": 1_000_000,
}


def no_network(shape: tuple[int, ...]) -> Any:
    """A torso that also makes the inference worker answer at random, without calling it."""
    import keras

    from raybow.actors.inference.network import NetworkDecider

    def decide(_: Any, request: Request) -> tuple:
        actions = np.where(request.forced < 0, rng.random(request.legal.shape).argmax(axis=1), request.forced)
        return actions, request.forced >= 0, request.memory

    rng, NetworkDecider.decide = np.random.default_rng(0), decide
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten()])


def simulators(plan: Plan) -> float:
    """One actor's, under random actions."""
    masks, rng, seeds = plan.spec.mask_format(), np.random.default_rng(0), range(plan.instances_per_actor)
    with contextlib.closing(make_batch(plan.maker, plan.spec, seeds, 0, plan.config.actors.threads)) as envs:
        steps, played, started = envs.reset(), 0, time.monotonic()
        while time.monotonic() - started < SECONDS:
            steps = envs.step(masks.random(rng, steps.legal(masks)))
            played += np.count_nonzero(steps.moved)
        return played / (time.monotonic() - started)


def all_simulators(plan: Plan) -> float:
    with multiprocessing.get_context("spawn").Pool(actors := plan.config.actors.count) as pool:
        return sum(pool.map(simulators, [plan] * actors, chunksize=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("preset", nargs="?")
    parser.add_argument("--env")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--free", action="store_true")
    given = parser.parse_args()
    settings = {key: yaml_text.parse(value, key) for key, value in (a.split("=", 1) for a in given.set)}
    settings = (FREE if given.free else {}) | settings
    plan = api.plan_run(given.preset, given.env, settings, address=None, inline=False)
    config, actors, machine = plan.config, plan.config.actors.count, Machine.here()
    print(*plan.notes, sep="\n")

    rates = {"simulators": all_simulators(plan)}
    if not given.free:
        on_gpu = machine.may_have_gpu and config.learner.gpu and machine.measure(plan, gpu=True)
        costs = on_gpu or machine.measure(plan, gpu=False)
        local = min(actors, machine.cores) / costs.local_step
        rates["inference"] = 1 / costs.central_step if config.actors.central else local
        rates["update"] = 1 / (costs.sample * config.replay.samples_per_insert)

    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(yaml_text.dump(config.to_dict()), file=file, flush=True)
        with train(f"{file.name} --steps 1e9") as run:
            whole = steady_rate(run.status, "inserted" if given.free else "updates", 2 * SECONDS)
            pids = [worker["pid"] for worker in run.status()["workers"] if worker["role"] == "actor"]
            memory = max(psutil.Process(pid).memory_info().rss for pid in pids)
    rates["simulators"] = (rates["simulators"] + all_simulators(plan)) / 2  # A machine's speed may drift.
    print(*(f"{name} alone: {rate:,.0f} steps/s" for name, rate in rates.items()), sep="\n")
    print(f"the whole system: {whole:,.0f} steps/s, {whole / min(rates.values()):.0%} of the slowest")
    print(f"an actor's resident memory: {memory / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()

"""What the path from the actors to the learner's tensors can carry, with the update left out.

Usage: python benchmarks/data_path.py samples|bytes|driver|vector [--before CHECKOUT]

samples  Pong samples per second from two shards on Ray to the learner's tensors, at batch 512
bytes    the memory that a stored transition takes in three games
driver   the driver's processor time per chunk, with 4 and with 1,024 simulated actors
vector   steps per second from a vector of 1,024 CartPoles into the replay

With --before, that checkout and this one are measured in turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
import psutil

SECONDS = 5


def cartpoles() -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec("CartPole-v1", 1_024, "vector_entry_point")


def played(plan, count: int) -> list:
    """What an untrained actor inserts."""
    from raybow.actors.protocol import ActOrder
    from raybow.runtime.backend import InlineRemote, share_inline
    from raybow.runtime.roles import Host, WorkerId

    actor, inserts = Host(plan, WorkerId("actor", 0, 0), share_inline, inline=True).call, []
    actor("start")
    actor("connect", {0: InlineRemote(lambda _, *insert: inserts.append(insert))})
    while len(inserts) < count:
        actor("act", ActOrder(10**6, 0, None))
    return inserts


def small_apex(game: str, capacity: int):
    from raybow.settings.resolve import resolve

    settings = {"replay.capacity": capacity, "replay.shards": 2, "replay.first_priorities": "max"}
    return resolve("apex", f"ALE/{game}-v5", settings | {"actors.count": 1, "actors.envs_per_actor": 2})


def samples() -> None:
    from raybow.common.tensorflow.startup import import_tensorflow
    from raybow.runtime.ray.session import ray_session

    import_tensorflow(1)
    from raybow.common.networks.network import Network
    from raybow.learner.batch_source import BatchSource
    from raybow.learner.blocks import BlockRunner
    from raybow.replay.protocol import ShardRole
    from raybow.runtime.roles import Host, WorkerId

    plan = small_apex("Pong", 100_000)
    inserts, size = played(plan, 10), plan.config.block_size
    source = BatchSource(plan.config, BlockRunner(plan.config, Network(plan.architecture)), 0, prefetch=True)
    with (
        tempfile.TemporaryDirectory() as logs,
        ray_session(None, Path(logs), object_store_bytes=2**30, workers=3),
    ):
        from raybow.runtime.ray.backend import RayBackend

        backend = RayBackend(plan, print, cluster=False)
        backend.spawn(WorkerId("learner", 0, 0))  # It is never started, but shards wait for its place.
        shards = {number: backend.spawn(WorkerId("replay", number, 0)) for number in range(2)}
        for shard in shards.values():
            shard.call(Host.start)
            for insert in inserts * 25:
                shard.call(ShardRole.insert, *insert).result()
        source.connect(shards)

        def block() -> int:
            source.update_priorities(source.take(0).sample, np.random.rand(size) + 0.1, 1.0)
            return size

        print(f"{rate(block):,.0f} samples/s")
        time.sleep(1)  # for the requests that are still in flight


def rate(job: Callable[[], int]) -> float:
    for _ in range(5):
        job()
    started, done = time.monotonic(), 0
    while time.monotonic() - started < SECONDS:
        done += job()
    return done / (time.monotonic() - started)


def stored_bytes() -> None:
    """By the growth of the process, while a shard is built and filled twice over."""
    from raybow.runtime.backend import share_inline
    from raybow.runtime.roles import Host, WorkerId

    Host(small_apex("Pong", 50_000), WorkerId("replay", 0, 0), share_inline, inline=True).call(
        "start"
    )  # imports
    shards = []
    for game in ("Pong", "Breakout", "Seaquest"):
        plan = small_apex(game, 300_000)
        inserts, before = played(plan, 8), psutil.Process().memory_info().rss
        shards.append(shard := Host(plan, WorkerId("replay", 0, 0), share_inline, inline=True).call)
        shard("start")
        while shard("stats").received < 2 * plan.config.replay.shard_capacity:
            for insert in inserts:
                shard("insert", *insert)
        grown, stats = psutil.Process().memory_info().rss - before, shard("stats")
        print(f"{game}: {grown / stats.size:,.0f} bytes each, by the status {stats.bytes / stats.size:,.0f}")


def driver() -> None:
    """With the status written to a file. Ray's calls are not in it, so the orders per chunk are given too."""
    import raybow

    sys.path.append(str(Path(raybow.__file__).parents[1] / "tests/support"))
    from raybow.store.run_directory import RunDirectory
    from simulation import World
    from toolbox import config

    for actors in (4, 1_024):
        chunks, orders = max(10_000, 100 * actors), []
        settings = {"replay__capacity": 10**8, "replay__samples_per_insert": 0.01, "actors__count": actors}
        world = World(
            config(steps=256 * chunks, checkpoint__period_seconds=1e9, **settings), most_seconds=1e6
        )
        world.seconds |= {"act": 0.05, "learn": 0.001, "snapshot": 0.0001}
        world.on_call = lambda process, method, args: method == "act" and orders.append(1)  # noqa: B023
        with tempfile.TemporaryDirectory() as folder:
            world.status = type("Status", (), {"update": RunDirectory(Path(folder)).write_status})
            started = time.process_time()
            world.run()
        each = (time.process_time() - started) / chunks
        print(f"{actors} actors: {each * 1e3:.3f} ms and {len(orders) / chunks:.2f} orders a chunk")


def vector() -> None:
    from runs import steady_rate, train

    sizes = "--set replay.capacity=1e7 --set replay.min_size=1e7"
    with train(f"--env {Path(__file__).absolute()}:cartpoles --steps 1e9 {sizes}") as run:
        print(f"{steady_rate(run.status, 'inserted'):,.0f} steps/s")


def main() -> None:
    parts = {"samples": samples, "bytes": stored_bytes, "driver": driver, "vector": vector}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--before", type=Path)
    arguments = parser.parse_args()
    if arguments.before is None:
        return parts[arguments.part]()
    for label, checkout in (
        ("before", arguments.before.absolute()),
        ("after", Path(__file__).absolute().parents[1]),
    ):
        print(f"{label}:", flush=True)
        variables = os.environ | {"PYTHONPATH": str(checkout)}
        subprocess.run(
            [sys.executable, Path(__file__).absolute(), arguments.part],
            env=variables,
            cwd=checkout,
            check=True,
        )


if __name__ == "__main__":
    main()

"""Measures on one core what a step, a sample and a weight version cost under the `apex` preset, and computes
from that the sizing table of docs/cluster.md.

Usage: python benchmarks/costs.py [ENV]
"""

import math
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from raybow.actors.protocol import ActOrder
from raybow.common.items import joined
from raybow.common.tensorflow.startup import import_tensorflow
from raybow.replay.protocol import Feedback
from raybow.runtime.backend import InlineRemote, share_inline
from raybow.runtime.ray.session import ray_session
from raybow.runtime.roles import Host, WorkerId
from raybow.settings.resolve import resolve

FRAMES_PER_STEP = 4
CORES_PER_NODE = 16
SHARD_LOAD = 0.5  # The learner waits for each draw, so a shard needs time to spare.


def seconds(job: Callable[[], object], repeats: int) -> float:
    job()
    started = time.perf_counter()
    for _ in range(repeats):
        job()
    return (time.perf_counter() - started) / repeats


def main(env: str = "ALE/Pong-v5") -> None:
    import_tensorflow(1, onednn=True)
    from raybow.common.networks.network import Network

    plan = resolve("apex", env, {})
    config, memory = plan.config, plan.replay_bytes
    small = resolve("apex", env, {"replay.capacity": 200_000})
    actor, inserts = Host(small, WorkerId("actor", 0, 0), share_inline, inline=True).call, []
    actor("start")
    actor("connect", {0: InlineRemote(lambda _, *insert: inserts.append(insert))})

    def fill_chunk() -> None:
        count = len(inserts)
        while len(inserts) == count:
            actor("act", ActOrder(10**6, 10**6, None, 16))

    per_chunk = seconds(fill_chunk, 6)
    chunk, priorities = inserts[-1]
    step, actor_bytes = per_chunk / chunk.size, psutil.Process().memory_info().rss
    wire = len(pickle.dumps(chunk)) / chunk.size
    print(f"a step: {step * 1e6:,.0f} us of an actor, which holds {actor_bytes / 1e9:.2f} GB")
    print(f"on the wire: {wire:,.0f} bytes")

    shard = Host(small, WorkerId("replay", 0, 0), share_inline, inline=True).call
    shard("start")
    insert = seconds(lambda: shard("insert", chunk, priorities), 100) / chunk.size
    count = config.block_size // config.replay.shards
    draw = shard("sample", count, None)
    feedback = Feedback(draw.keys, draw.masses, 1.0)
    layout = small.layout
    expand = seconds(lambda: joined([draw.chunk], layout.item, layout.spec.entries), 20) / count
    network = Network(plan.architecture)
    arrays = network.saver.to_arrays()
    with (
        tempfile.TemporaryDirectory() as logs,
        ray_session(None, Path(logs), object_store_bytes=2**30, workers=0),
    ):
        import ray

        sample = seconds(lambda: ray.put(shard("sample", count, feedback)), 100) / count
        publish = seconds(lambda: ray.put(network.saver.to_arrays()), 20)
    sample_bytes, weight_bytes = len(pickle.dumps(draw)) / count, sum(a.nbytes for a in arrays.values())
    load = seconds(lambda: network.saver.from_arrays(None, arrays), 20)
    print(
        f"a shard: {insert * 1e6:.1f} us an insert, "
        f"{sample * 1e6:.1f} us and {sample_bytes:,.0f} bytes a sample, "
        f"which takes the learner {expand * 1e6:.1f} us to expand"
    )
    print(
        f"a weight version: {weight_bytes / 1e6:.1f} MB, "
        f"{publish * 1e3:.1f} ms to publish, {load * 1e3:.1f} ms to load"
    )

    print(
        "frames/s | actors | their memory | shards | replay | cores to expand | updates/s | "
        "chunks | weights | samples (Mbit/s)"
    )
    for frames in (10_000, 50_000, 250_000):
        steps = frames / FRAMES_PER_STEP
        samples = steps * config.replay.samples_per_insert
        updates = samples / config.agent.batch_size
        versions = updates / config.learner.publish_period_updates
        actors = math.ceil(steps * step / (1 - versions * load))
        shards = math.ceil((steps * insert + samples * sample) / SHARD_LOAD)
        traffic = (
            steps * wire,
            versions * weight_bytes * math.ceil(actors / CORES_PER_NODE),
            samples * sample_bytes,
        )
        cells = [
            f"{frames:,}",
            actors,
            f"{actors * actor_bytes / 1e9:.0f} GB",
            shards,
            f"{memory / 1e9:.1f} GB",
            f"{samples * expand:.2f}",
        ]
        print(*cells, f"{updates:.0f}", *(f"{8 * each / 1e6:,.0f}" for each in traffic), sep=" | ")


if __name__ == "__main__":
    main(*sys.argv[1:])

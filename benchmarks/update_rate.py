"""Updates per second of the compiled update alone, with no Ray, no replay and no actor.

The target network's pass comes first in turn, and then on a thread of its own, as in a learner on Ray.

Usage: python benchmarks/update_rate.py PRESET [KEY=VALUE ...]
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from raybow.runtime.builders import import_tensorflow_for
from raybow.settings import yaml_text
from raybow.settings.resolve import resolve

SECONDS = 3


def main(preset: str, *assignments: str) -> None:
    overrides = {key: yaml_text.parse(value, key) for key, value in (a.split("=", 1) for a in assignments)}
    plan = resolve(preset, None, overrides)
    import_tensorflow_for(plan, "learner", inline=False)
    import tensorflow as tf

    from raybow.common.networks.network import Network
    from raybow.learner.blocks import BlockRunner

    started = time.monotonic()
    network, updates = (
        Network(plan.architecture, 0, plan.config.learner.precision),
        plan.config.learner.block_updates,
    )
    runner = BlockRunner(plan.config, network)
    traced = time.monotonic()
    runner.compile()
    print(f"{traced - started:.1f} s to trace, {time.monotonic() - traced:.1f} s to compile")

    rng = np.random.default_rng(0)
    batches = tf.nest.map_structure(lambda x: tf.cast(2 * rng.random(x.shape), x.dtype), runner.signature)
    room = len(next(iter(batches.frames.values())))
    pointers = {
        n: tf.cast(rng.integers(room, size=batches.items[n].shape), tf.int32)
        for n in ("s", "s_tm1", "s_t")
        if n in batches.items
    }
    batches = batches._replace(
        items=batches.items | pointers, noise=tf.constant(network.draw_noise(rng, updates, 2))
    )
    target_t, thread = runner.target_pass(batches, 0, updates), ThreadPoolExecutor(1)

    def side_by_side() -> None:
        ahead = thread.submit(runner.target_pass, batches, 0, updates)
        runner.run(batches, 0, updates, target_t)
        ahead.result()

    def rate(block: Callable[[], object]) -> float:
        started, blocks = time.monotonic(), 0
        while time.monotonic() - started < SECONDS:
            block()
            blocks += 1
        return blocks * updates / (time.monotonic() - started)

    side_by_side()
    print(f"{rate(lambda: runner.run(batches, 0, updates)):.1f} in turn")
    print(f"{rate(side_by_side):.1f} side by side")


if __name__ == "__main__":
    main(*sys.argv[1:])

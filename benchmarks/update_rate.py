"""Updates per second of the compiled update alone, with no Ray, no replay and no prefetch thread.

Usage: python benchmarks/update_rate.py PRESET [KEY=VALUE ...]
"""

import sys
import time

import numpy as np

from raybow.runtime.roles import import_tensorflow_for
from raybow.settings import yaml_text
from raybow.settings.resolve import resolve

SECONDS = 5


def main(preset: str, *assignments: str) -> None:
    overrides = {key: yaml_text.parse(value, key) for key, value in (a.split("=", 1) for a in assignments)}
    plan = resolve(preset, None, overrides)
    import_tensorflow_for(plan, "learner", inline=True)
    import tensorflow as tf

    from raybow.common.network import Network
    from raybow.learner.losses import batch_signature
    from raybow.learner.update import Batches, Updater

    started = time.monotonic()
    network, updates = (
        Network(plan.architecture, 0, plan.config.learner.precision),
        plan.config.learner.block_updates,
    )
    updater = Updater(plan.config.agent, network, updates)
    traced = time.monotonic()
    updater.compile()
    print(f"{traced - started:.1f} s to trace, {time.monotonic() - traced:.1f} s to compile")

    rng = np.random.default_rng(0)
    transitions = batch_signature(network, plan.config.block_size).map(
        lambda spec: tf.cast(2 * rng.random(spec.shape), spec.dtype)
    )
    weights = tf.ones([updates, plan.config.agent.batch_size])
    batches = Batches(transitions, weights, tf.constant(network.draw_noise(rng, updates, 2)))
    updater.run(batches, 0, updates)
    started, blocks = time.monotonic(), 0
    while time.monotonic() - started < SECONDS:
        updater.run(batches, 0, updates)
        blocks += 1
    print(f"{blocks * updates / (time.monotonic() - started):,.1f} updates/s")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times a run's update and its policy alone, on made-up data, as the workers would run them."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from raybow.actors.inference.slot import Slot
from raybow.common.networks.row_tables import padded_rows
from raybow.runtime.builders import import_tensorflow_for, network_of
from raybow.settings.machine import Costs
from raybow.settings.plan import Plan

_UPDATE_SECONDS, _POLICY_SECONDS = 0.5, 0.15
_ACTORS_IN_A_BATCH = 4


class Timing(NamedTuple):
    clock: float
    processor: float


def costs_of(plan: Plan) -> Costs:
    """Call it in a process that has not started TensorFlow. `learner.gpu` must be true or false."""
    gpu, rows = bool(plan.config.learner.gpu), plan.config.actors.envs_per_actor
    import_tensorflow_for(plan, "learner", inline=False)
    from raybow.common.tensorflow.calls import on_the_cpu
    from raybow.common.tensorflow.gpu import require_gpu

    if gpu:
        require_gpu("learner.gpu")
    with on_the_cpu():
        local = timed(policy_call(plan, rows), _POLICY_SECONDS).processor / rows
    with on_the_cpu(not gpu):
        batch = _ACTORS_IN_A_BATCH * rows
        central = timed(policy_call(plan, batch), _POLICY_SECONDS)
        update = timed(block_of_updates(plan), _UPDATE_SECONDS)
    samples = plan.config.block_size
    # The inference worker has one thread, where this process may have the learner's many.
    central_step = (central.clock if gpu else central.processor) / batch
    return Costs(update.clock / samples, update.processor / samples, local, central_step, on_gpu=gpu)


def timed(work: Callable[[], object], seconds: float) -> Timing:
    """Of one call. By the clock it is the median, which a moment of other load does not move."""
    work()
    spent, clocks = time.process_time(), list[float]()
    while sum(clocks) < seconds:
        started = time.perf_counter()
        work()
        clocks.append(time.perf_counter() - started)
    return Timing(statistics.median(clocks), (time.process_time() - spent) / len(clocks))


def policy_call(plan: Plan, rows: int) -> Callable[[], object]:
    from raybow.actors.inference.network import NetworkDecider

    decider = NetworkDecider(network_of(plan), [rows], np.random.default_rng(0))
    request = Slot(plan.architecture, rows).request
    request.legal[:], request.forced[:] = True, -1
    return lambda: decider.decide(request)


def block_of_updates(plan: Plan) -> Callable[[], object]:
    """The target network's pass runs on a thread of its own, as in a learner on Ray."""
    import tensorflow as tf

    from raybow.learner.blocks import BlockRunner

    network, updates = network_of(plan, plan.config.learner.precision), plan.config.learner.block_updates
    runner, rng = BlockRunner(plan.config, network), np.random.default_rng(0)
    runner.compile()
    frames = {
        name: tf.TensorSpec([n or padded_rows(round(plan.shrinkage[name])) for n in x.shape], x.dtype)
        for name, x in runner.signature.frames.items()
    }
    block = runner.signature._replace(frames=frames)
    block = tf.nest.map_structure(lambda x: tf.cast(1 + rng.random(x.shape) / 2, x.dtype), block)
    block = block._replace(noise=tf.constant(network.draw_noise(rng, updates, 2)))
    target_t, thread = runner.target_pass(block, 0, updates), ThreadPoolExecutor(1)

    def side_by_side() -> None:
        ahead = thread.submit(runner.target_pass, block, 0, updates)
        runner.run(block, 0, updates, target_t)
        ahead.result()

    return side_by_side

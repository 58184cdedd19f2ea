"""Builds the object that plays each role, in whichever process is to hold it."""

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from raybow.actors.actor import Actor
from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.evaluator import Evaluator
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.loop import try_out
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.faults import closed_on_error
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.make import make_source
from raybow.actors.sources.protocol import Source
from raybow.common.item_kinds import item_kind
from raybow.common.messages import SharedWeights, Weights
from raybow.common.tensorflow.cache import cleared_on_failure
from raybow.common.tensorflow.startup import import_tensorflow, start_tensorflow
from raybow.common.utils import seeding
from raybow.results.named_policies import episodes_of, policy_of
from raybow.settings.resolve import Plan

if TYPE_CHECKING:
    from raybow.common.networks.network import Network

Share = Callable[[Weights], SharedWeights]

_TRIAL_SECONDS = 0.5


@cleared_on_failure()
def build_worker(plan: Plan, worker_id: tuple[str, int, int], share: Share, *, inline: bool) -> Any:
    role = worker_id[0]
    import_tensorflow_for(plan, role, inline=inline)
    from raybow.common.tensorflow.calls import on_the_cpu
    from raybow.common.tensorflow.gpu import require_gpu

    gpu = _gpu_setting(plan, role)
    if gpu is True:
        require_gpu("learner.gpu" if role == "learner" else "actors.gpu")
    with on_the_cpu(not gpu):  # With --inline, every role sees the GPU.
        return _build(plan, worker_id, share, inline)


def _gpu_setting(plan: Plan, role: str) -> bool | str:
    return plan.config.learner.gpu if role == "learner" else role != "replay" and plan.config.actors.gpu


def _build(plan: Plan, worker_id: tuple[str, int, int], share: Share, inline: bool) -> Any:
    role, number, incarnation = worker_id
    config = plan.config
    if role == "replay":
        from raybow.replay.shard import Shard

        return Shard(plan.layout, config.replay.priority_exponent, config.seed, number, incarnation)

    from raybow.common.networks.network import Network

    precision = config.learner.precision if role == "learner" else "float32"
    network = Network(plan.architecture.model_copy(update={"keras_torso": None}), config.seed, precision)
    if role == "learner":
        from raybow.learner.learner import Learner

        return Learner(config, network, share, incarnation, prefetch=not inline)

    # The evaluator's `env_index` comes first, since actors may join later.
    per_actor = 1 if plan.maker.streams else config.actors.envs_per_actor
    evaluated = config.eval.width(per_actor)
    count, first_index = (
        (evaluated, 0) if role == "evaluator" else (per_actor, evaluated + number * per_actor)
    )
    seeds = seeding.env_seeds(config.seed, role, number, incarnation, count=count)

    def open_source(maker: EnvMaker) -> Source:
        return make_source(make_batch(maker, plan.spec, seeds, first_index, config.actors.threads), config)

    source = open_source(plan.evaluated_maker if role == "evaluator" else plan.maker)
    with closed_on_error(source.envs):
        if role == "actor":
            return _actor(plan, source, network, number, incarnation, seeds[0], inline)

        def episodes(source: Source) -> Episodes:
            return episodes_of(config, source, network, plan.players["eval.opponent"], seeds[0])

        baseline = policy_of(plan.players["eval.baseline"], source, seeds[0])
        in_training = (lambda: episodes(open_source(plan.maker))) if config.eval.env_kwargs else None
        return Evaluator(config, episodes(source), baseline, in_training)


def _actor(
    plan: Plan, source: Source, network: "Network", number: int, incarnation: int, seed: int, inline: bool
) -> Actor:
    from raybow.actors.policies.network import NetworkPolicy
    from raybow.learner.first_priorities import priority_function

    config, guide = plan.config, policy_of(plan.players["guide.policy"], source, seed)
    # The run does not wait for the evaluator, so it is the first actor that tries the baseline out.
    tries = not number and not config.eval.env_kwargs  # The rule may be for the held-out instances only.
    baseline = policy_of(plan.players["eval.baseline"], source, seed) if tries else None
    for rule in filter(None, (guide, baseline)):
        try_out(source, rule, math.inf if inline else _TRIAL_SECONDS)  # A repeatable run goes by no clock.
    schedule = Schedule(seeding.generator(config.seed, "actor", number, incarnation), number, number + 1)
    policy, priorities = NetworkPolicy(network, source, schedule.rng), None
    if config.replay.first_priorities == "actor":
        priorities = priority_function(network, item_kind(config, plan.spec))
    return Actor(
        config, source, policy, schedule, guide=guide, first_priorities=priorities, background=not inline
    )


def import_tensorflow_for(plan: Plan, role: str, *, inline: bool) -> None:
    large, threads = plan.architecture.large_convolutions, plan.config.learner.threads
    side_by_side = False
    if role != "learner" and not inline:
        threads = 1
    elif threads == "auto":
        side_by_side = not inline  # The updates, and the target network's pass over the next block.
        # Splitting an operation pays only if it is large, and if some core has nothing else to do.
        threads = 0 if large and (inline or (os.cpu_count() or 1) > 2) else 1
    import_tensorflow(threads, onednn=large, start=inline)
    if not inline:  # A fork has TensorFlow already, but has run nothing.
        gpu = role == "learner" or bool(_gpu_setting(plan, role))  # Or it is for the simulator.
        start_tensorflow(threads, side_by_side=side_by_side, cache=True, gpu=gpu)

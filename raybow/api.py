"""Training and resuming from Python. The command line calls these too."""

import itertools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from raybow.common.errors import UsageError
from raybow.common.messages import Arrays
from raybow.common.tensorflow.startup import import_tensorflow
from raybow.progress import open_progress
from raybow.runtime.launch import Callback, Counters, is_cluster, launch
from raybow.settings import fit
from raybow.settings.changes import simulator_change
from raybow.settings.keys import flatten
from raybow.settings.machine import Machine
from raybow.settings.plan import Plan
from raybow.settings.resolve import Env, resolve
from raybow.store.checkpoints import Checkpoints
from raybow.store.locations import Location, for_reading, for_writing, is_uri
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory
from raybow.store.seeds import members


@dataclass(frozen=True)
class Run:
    directory: Any
    """A `pathlib.Path`, or for a run under a storage URI that URI."""
    env_steps: int
    updates: int
    seconds: float
    eval_return: float | None
    """The mean return of the last evaluation."""
    final: dict[str, Any] | None = None
    """The best policy on fresh episodes: `mean`, `interval`, `faults`, `cut_off`, `baseline` and more."""
    eval_note: str = ""
    """In words, the shares of the last evaluation's episodes that failed or were cut off, if any were."""


def train(
    config: Location | None = None,
    *,
    env: Env | None = None,
    data: Location | None = None,
    steps: int | None = None,
    seed: int | None = None,
    actors: int | Literal["auto"] | None = None,
    shards: int | None = None,
    out: Location | None = None,
    address: str | None = None,
    inline: bool = False,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
    callback: Callback | None = None,
) -> Run:
    """Trains a new agent. Ctrl-C writes a checkpoint, and then raises `KeyboardInterrupt`.

    Args:
        config: A preset's name or a YAML file. With neither, the settings follow from the environment.
        env: An environment's name, or a function or class that makes one.
        data: A log of decisions to learn from, with or without an environment.
        steps: Environment steps of all actors together. With only a log, the rows that are played back.
        seed: Every random stream derives from it.
        actors: The number of actor processes, or `auto`.
        shards: The number of replay processes.
        out: The run directory, or a storage URI. By default a new one under `runs`.
        address: A Ray cluster to join. By default this process's Ray is used, or a private one started.
        inline: Run all roles in turn in this process, repeatably and without Ray.
        overrides: Config keys, such as `{"agent.n_step": 1}`.
        progress: Whether to print.
        callback: Gets each row of `metrics.jsonl` as a dict. If it returns `True`, training ends and the last
            weights are evaluated. If it raises, a checkpoint is written and the error is passed on.

    Raises:
        UsageError: For bad arguments, settings or environments, before anything has started.
        RunError: If the run fails.
    """
    # Before any of the user's code runs, which may change the working directory.
    runs, out = (
        Path("runs").absolute(),
        out if out is None or is_uri(out) else Path(out).expanduser().absolute(),
    )
    if out is not None:
        for_writing(out).require_no_run()
    plan = plan_run(
        config, env, with_flags(overrides, steps, seed, actors, shards, data), address=address, inline=inline
    )
    warm_start = _warm_start(plan)
    plan = _with_torso(plan, lambda: warm_start)
    _require_lasting(runs if out is None else out)
    directory = for_writing(out if out is not None else fresh_directory(runs, plan))
    with directory.owned(), plan.maker.directory_kept():
        if directory.config.exists():  # Another command was quicker.
            raise UsageError(f"{directory.location} already holds a run. Choose another --out.")
        display = open_progress(progress)
        display.tell(f"Training {plan.maker.name} in {directory.location}")
        counters, final = launch(
            plan,
            directory,
            Checkpoints(directory.path),
            warm_start,
            display,
            callback,
            address=address,
            inline=inline,
        )
    return _result(directory, counters, final)


def resume(
    directory: Location,
    *,
    env: Env | None = None,
    steps: int | None = None,
    actors: int | Literal["auto"] | None = None,
    shards: int | None = None,
    address: str | None = None,
    inline: bool = False,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
    callback: Callback | None = None,
) -> Run:
    """Carries a run on from its newest whole checkpoint. The arguments are those of `train`.

    `steps` counts the whole run. An environment that was given as a function or class must be given again.
    """
    if runs := members(directory):
        raise UsageError(
            f"{directory} holds several seeds. Resume each, such as {next(iter(runs.values()))}."
        )
    with for_reading(directory) as run:
        state = (status := run.read_status())["state"]
    _require_lasting(directory)
    run = for_writing(directory)
    with run.owned():
        display = open_progress(progress)

        def tell(message: str) -> None:
            run.log(message)
            display.tell(message)

        checkpoints = Checkpoints(run.path)
        checkpoint = checkpoints.open(tell)
        settings = with_flags(overrides, steps, None, actors, shards)
        resumed = checkpoint.run if checkpoint else None
        plan = plan_run(run.config, env, settings, resumed, address=address, inline=inline)
        change = None
        if checkpoint is None:
            fresh = f"Training {plan.maker.name} in {run.location}"
            tell(
                fresh
                if state == "queued"
                else f"{run.location} has no checkpoint, so it starts from its first step."
            )
        else:
            fit.require_resumable(checkpoint.run["config"], plan.config)
            counters = Counters.stored_in(checkpoint.run)
            change = simulator_change(checkpoint.run, plan, inline=inline)
            if state == "finished" and not change and counters.env_steps >= plan.config.steps:
                display.tell(f"The run has made its {plan.config.steps:,} steps. Give more --steps to go on.")
                run.write_status(status)  # It may have been mended from the checkpoint.
                return _result(run, counters, status.get("final"))
            tell(
                f"Resuming {run.location} at step {counters.env_steps:,} "
                f"(checkpoint {checkpoint.folder.name})"
            )
        if change:
            tell(
                f"{change}, so the stored replay, the actors' unsent steps and the range of the returns "
                "so far are dropped. The network is kept."
            )
        warm_start = None if checkpoint else _warm_start(plan)
        plan = _with_torso(plan, lambda: checkpoint.policy_arrays() if checkpoint else warm_start)
        with plan.maker.directory_kept():
            counters, final = launch(
                plan,
                run,
                checkpoints,
                warm_start,
                display,
                callback,
                simulator_changed=bool(change),
                address=address,
                inline=inline,
            )
        return _result(run, counters, final)


def with_flags(
    overrides: Mapping[str, Any] | None,
    steps: Any,
    seed: Any,
    actors: Any,
    shards: Any,
    data: Location | None = None,
) -> dict[str, Any]:
    flags = {"steps": steps, "seed": seed, "actors.count": actors, "replay.shards": shards}
    flags["data.path"] = None if data is None else os.fspath(data)
    return flatten(overrides or {}) | {key: value for key, value in flags.items() if value is not None}


def plan_run(
    config: Location | None,
    env: Env | None,
    overrides: Mapping[str, Any],
    resumed: Mapping[str, Any] | None = None,
    *,
    address: str | None,
    inline: bool,
) -> Plan:
    if inline and address is not None:
        raise UsageError("--inline runs without Ray, so it cannot go with --address. Leave one out.")
    recipe = None if config is None else os.fspath(config)
    cluster = is_cluster(address)
    machine = None if inline or cluster else Machine.here()
    plan = resolve(
        recipe, env, overrides, resumed=resumed, processes="one" if inline else "many", machine=machine
    )
    if not cluster:
        fit.require_memory(plan.config, plan.replay_bytes)
    return plan


def _with_torso(plan: Plan, stored: Callable[[], Arrays | None]) -> Plan:
    """Builds a user's torso once: to find its faults, or a misfit with stored weights, and to describe it."""
    if not plan.architecture.custom_torso:
        return plan
    import_tensorflow()
    import tensorflow as tf

    from raybow.common.networks.network import Network

    with tf.device("CPU"):
        network = Network(plan.architecture)
    if (arrays := stored()) is not None:
        try:
            network.saver.from_arrays(None, arrays)
        except ValueError as error:
            raise UsageError(
                f"network.torso {plan.architecture.torso} does not fit the stored weights: {error}"
            ) from None
    description = network.torso.describe()  # type: ignore[attr-defined]
    return plan._replace(architecture=plan.architecture.model_copy(update={"keras_torso": description}))


def _warm_start(plan: Plan) -> Arrays | None:
    if plan.config.warm_start is None:
        return None
    with for_reading(plan.config.warm_start) as run:
        policy = read_policy(run, "best")
    whose = f"the policy in {plan.config.warm_start} (warm_start)"
    fit.require_same_network(policy.architecture, plan.architecture, whose)
    return policy.arrays


def _require_lasting(location: Location) -> None:
    if not is_uri(location) and "/runtime_resources/" in str(Path(location).expanduser().absolute()):
        raise UsageError(
            f"{location} lies in a Ray job's working directory, which Ray deletes when the job ends. "
            "Name a lasting place, as in --out '~/runs/mine', or a storage URI."
        )


def fresh_directory(runs: Path, plan: Plan) -> Path:
    name = re.sub(r"[^A-Za-z0-9]+", "-", plan.maker.name.rpartition("/")[2]).strip("-")
    stem = f"{runs}/{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        path = Path(stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except OSError as error:
            if path.exists():
                continue
            raise UsageError(f"Cannot create {path.absolute()}: {error.strerror}. Give --out.") from None
        break
    return path


def _result(directory: RunDirectory, counters: Counters, final: dict[str, Any] | None) -> Run:
    location = directory.location if is_uri(directory.location) else directory.path
    return Run(
        location,
        counters.env_steps,
        counters.updates,
        counters.seconds,
        counters.eval_return,
        final,
        counters.eval_note,
    )

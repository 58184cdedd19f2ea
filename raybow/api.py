"""Training, resuming and loading a policy from Python. The command line calls these too."""

import itertools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from raybow.common.errors import UsageError
from raybow.common.messages import Arrays
from raybow.common.specs import EnvSpec
from raybow.common.tensorflow_setup import import_tensorflow
from raybow.common.user_code import absolute_reference
from raybow.progress import open_progress
from raybow.runtime.launch import launch
from raybow.runtime.ledger import Counters
from raybow.settings import fit
from raybow.settings.keys import flatten
from raybow.settings.resolve import Env, Plan, resolve
from raybow.store.checkpoints import Checkpoints
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory

if TYPE_CHECKING:
    from raybow.common.policy import Policy

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    directory: Path
    env_steps: int
    updates: int
    eval_return: float | None
    """The mean return of the last evaluation."""


def train(
    config: AnyPath | None = None,
    *,
    env: Env | None = None,
    steps: int | None = None,
    seed: int | None = None,
    actors: int | None = None,
    shards: int | None = None,
    out: AnyPath | None = None,
    address: str | None = None,
    inline: bool = False,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Run:
    """Trains a new agent. Ctrl-C writes a checkpoint, and then raises `KeyboardInterrupt`.

    Args:
        config: A preset's name or a YAML file. With neither, the settings follow from the environment.
        env: An environment's name, or a function or class that makes one.
        steps: Environment steps of all actors together.
        seed: Every random stream derives from it.
        actors: The number of actor processes.
        shards: The number of replay processes.
        out: The run directory. By default a new one under `runs`.
        address: A Ray cluster to join. By default this process's Ray is used, or a private one started.
        inline: Run all roles in turn in this process, repeatably and without Ray.
        overrides: Config keys, such as `{"agent.n_step": 1}`.
        progress: Whether to print.

    Raises:
        UsageError: For bad arguments, settings or environments, before anything has started.
        RunError: If the run fails.
    """
    if out is not None:
        RunDirectory(Path(out)).require_no_run()
    plan = plan_run(
        config, env, with_flags(overrides, steps, seed, actors, shards), address=address, inline=inline
    )
    warm_start = _warm_start(plan)
    plan = _with_torso(plan, lambda: warm_start)
    directory = RunDirectory(Path(out) if out is not None else _fresh_directory(plan))
    with directory.owned():
        if directory.config.exists():  # Another command was quicker.
            raise UsageError(f"{directory.path} already holds a run. Choose another --out.")
        display = open_progress(progress)
        display.tell(f"Training {plan.source.name} in {directory.path}")
        counters = launch(
            plan, directory, Checkpoints(directory.path), warm_start, display, address=address, inline=inline
        )
    return _result(directory, counters)


def resume(
    directory: AnyPath,
    *,
    env: Env | None = None,
    steps: int | None = None,
    actors: int | None = None,
    shards: int | None = None,
    address: str | None = None,
    inline: bool = False,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Run:
    """Carries a run on from its newest whole checkpoint. The arguments are those of `train`.

    `steps` counts the whole run. An environment that was given as a function or class must be given again.
    """
    run = RunDirectory(Path(directory))
    run.require_run()
    finished = run.read_status()["state"] == "finished"
    with run.owned():
        plan = plan_run(
            run.config,
            env,
            with_flags(overrides, steps, None, actors, shards),
            address=address,
            inline=inline,
        )
        display = open_progress(progress)

        def tell(message: str) -> None:
            run.log(message)
            display.tell(message)

        checkpoints = Checkpoints(run.path)
        checkpoint = checkpoints.open(tell)
        if checkpoint is None:
            tell(f"{run.path} has no checkpoint, so it starts from its first step.")
        else:
            fit.require_resumable(checkpoint.run["config"], plan.config)
            fit.require_same_spec(EnvSpec.model_validate(checkpoint.run["spec"]), plan.spec, "the stored run")
            counters = Counters(**checkpoint.run["counters"])
            if finished and counters.env_steps >= plan.config.steps:
                display.tell(f"The run has made its {plan.config.steps:,} steps. Give more --steps to go on.")
                return _result(run, counters)
            tell(f"Resuming {run.path} at step {counters.env_steps:,} (checkpoint {checkpoint.folder.name})")
        warm_start = None if checkpoint else _warm_start(plan)
        plan = _with_torso(plan, lambda: checkpoint.policy_arrays() if checkpoint else warm_start)
        return _result(
            run, launch(plan, run, checkpoints, warm_start, display, address=address, inline=inline)
        )


def load_policy(
    directory: AnyPath, checkpoint: Literal["best", "latest"] = "best", *, torso: str | None = None
) -> "Policy":
    """Loads a run's policy, without Ray and without the environment.

    Args:
        directory: The run directory.
        checkpoint: `best` is the version with the highest evaluation.
        torso: `file.py:name`, needed only for a torso whose layers have code of their own.
    """
    architecture, arrays, _ = read_policy(Path(directory).expanduser(), checkpoint)
    if torso is not None:
        architecture = architecture.model_copy(
            update={"torso": absolute_reference(torso), "keras_torso": None}
        )
    elif architecture.custom_torso:  # Whatever the file says, a stored name is never imported.
        architecture = architecture.model_copy(update={"keras_torso": architecture.keras_torso or {}})
    import_tensorflow()
    from raybow.common.network import Network
    from raybow.common.policy import Policy

    network = Network(architecture)
    network.saver.from_arrays(None, arrays)
    return Policy(network)


def with_flags(
    overrides: Mapping[str, Any] | None, steps: Any, seed: Any, actors: Any, shards: Any
) -> dict[str, Any]:
    flags = {"steps": steps, "seed": seed, "actors.count": actors, "replay.shards": shards}
    return flatten(overrides or {}) | {key: value for key, value in flags.items() if value is not None}


def plan_run(
    config: AnyPath | None,
    env: Env | None,
    overrides: Mapping[str, Any],
    *,
    address: str | None,
    inline: bool,
) -> Plan:
    if inline and address is not None:
        raise UsageError("--inline runs without Ray, so it cannot go with --address. Leave one out.")
    plan = resolve(None if config is None else os.fspath(config), env, overrides)
    if address is None:
        fit.require_memory(plan.config, plan.spec)
    return plan


def _with_torso(plan: Plan, stored: Callable[[], Arrays | None]) -> Plan:
    """Builds a user's torso once: to find its faults, or a misfit with stored weights, and to describe it."""
    if not plan.architecture.custom_torso:
        return plan
    import_tensorflow()
    import tensorflow as tf

    from raybow.common.network import Network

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
    policy = read_policy(Path(plan.config.warm_start), "best")
    whose = f"the policy in {plan.config.warm_start} (warm_start)"
    fit.require_same_spec(policy.architecture.spec, plan.spec, whose)
    fit.require_same_network(policy.architecture, plan.architecture, whose)
    return policy.arrays


def _fresh_directory(plan: Plan) -> Path:
    name = re.sub(r"[^A-Za-z0-9]+", "-", plan.source.name.rpartition("/")[2]).strip("-")
    stem = f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"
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


def _result(directory: RunDirectory, counters: Counters) -> Run:
    return Run(directory.path, counters.env_steps, counters.updates, counters.eval_return)

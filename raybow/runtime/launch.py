"""Wires a run together: its directory, a backend, and the driver that takes it to its end."""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from raybow.common.errors import RaybowError, UsageError
from raybow.common.messages import Arrays
from raybow.common.utils.cores import machine_cores
from raybow.progress import Progress
from raybow.results.figures import last_words
from raybow.runtime.backend import Backend, InlineBackend
from raybow.runtime.checkpointer import LEAGUE, Checkpointer
from raybow.runtime.clock import Clock
from raybow.runtime.corrections import Corrections
from raybow.runtime.driver import Driver
from raybow.runtime.league import League
from raybow.runtime.ray.session import is_cluster, ray_session
from raybow.runtime.signals import StopSignals
from raybow.runtime.status.callback import Callback, CallbackRunner
from raybow.runtime.status.metrics import Counters, MetricsRecorder
from raybow.settings.plan import Plan
from raybow.store.checkpoints import Checkpoints
from raybow.store.events import EventWriter
from raybow.store.policies import PolicyWriter
from raybow.store.run_directory import RunDirectory
from raybow.store.used_episodes import write_used


def launch(
    plan: Plan,
    directory: RunDirectory,
    checkpoints: Checkpoints,
    warm_start: Arrays | None,
    progress: Progress,
    callback: Callback | None,
    *,
    simulator_changed: bool = False,
    address: str | None,
    inline: bool,
) -> tuple[Counters, dict[str, Any] | None]:
    """Trains in a directory that the caller owns, from `checkpoints.newest` if there is one.

    Also gives the last figure.
    """
    config, clock = plan.config, Clock()
    stored = checkpoints.newest.run if checkpoints.newest else {}
    counters = Counters.stored_in(stored)
    if simulator_changed:
        counters.simulator_changes += 1
        counters.train_range = counters.eval_range = None
        counters.target_tests = 0
    elif stored and stored["config"]["eval"].get("env_kwargs", {}) != config.eval.env_kwargs:
        counters.eval_range = None

    def tell(message: str) -> None:
        directory.log(message)
        progress.tell(message)

    for message in (*(f"Warning: {warning}" for warning in plan.warnings), *plan.notes):
        tell(message)
    events, listener = (
        EventWriter(directory.path / "tensorboard", counters.env_steps),
        CallbackRunner(callback),
    )

    def publish(row: dict[str, Any]) -> None:
        events.add(row)
        listener.hear(row)

    metrics = MetricsRecorder(config, directory, counters, clock, tell, publish, inline=inline)
    status: dict[str, Any] = {
        "state": "starting",
        **metrics.status(),
        "replay_size": 0,
        "waiting": None,
        "workers": [],
    }

    def show(news: dict[str, Any]) -> None:
        nonlocal status
        status = status | news
        directory.write_status(status)
        progress.show(status)

    def beat(news: dict[str, Any]) -> None:
        for message in directory.take_news():
            tell(message)
        if signals.received() and "stopping" not in status:
            tell("Stopping: writing a checkpoint. Press Ctrl-C again to exit at once.")
            news = news | {"stopping": True}
        show(news)

    def end(state: str, error: str | None = None) -> None:
        directory.log(f"The run has {state}." + (f" {error}" if error else ""))
        show(metrics.status() | {"state": state, "error": error, "waiting": None, "stopping": False})

    def drive(plan: Plan, *, changed: bool, since: float | None = None) -> bool:
        """Returns whether the run came to its end. `changed`: the stored scores no longer hold."""
        with _backend(plan, directory, tell, address, inline) as backend:
            policies = PolicyWriter(directory, plan.architecture, metrics.returns_seen)
            if changed:  # In case the time runs out before the best is judged again.
                policies.best_score = None
            league, corrections = _league(plan, backend, checkpoints), Corrections(plan)
            checkpointer = Checkpointer(
                plan,
                checkpoints,
                policies,
                warm_start,
                tell,
                background=not inline,
                league=league,
                simulator_changes=counters.simulator_changes,
            )
            driver = Driver(
                plan.config,
                backend,
                clock,
                directory,
                metrics,
                checkpointer,
                credit=_credit(checkpoints, plan, counters),
                show=beat,
                interrupted=lambda: interrupted() or bool(corrections.changes),
                satisfied=lambda: listener.satisfied,
                league=league,
                corrections=corrections,
                running_since=since,
                first_evaluation_seconds=plan.first_evaluation_seconds,
            )
            finished = driver.run()
            status.update(driver.status())
        if finished or interrupted():
            return finished
        plan, note = corrections.corrected()
        tell(note)
        directory.write_config(plan.config)
        counters.eval_range, counters.target_tests = None, 0
        return drive(plan, changed=True, since=driver.running_since)

    def interrupted() -> bool:
        return signals.received() or listener.error is not None

    with StopSignals(progress.close) as signals, contextlib.closing(progress):
        undo = directory.undo_point()
        try:
            directory.write_config(config)
            if plan.used_episodes is not None:
                write_used(directory, plan.used_episodes)
            directory.rewind_metrics(stored.get("metrics_bytes", 0))
            show({})
            finished = drive(plan, changed=simulator_changed)
        except Exception as error:
            with contextlib.suppress(RaybowError):
                if isinstance(error, UsageError) and status["state"] == "starting":
                    undo()  # The corrected command must find the directory as this one did.
                else:
                    end("failed", str(error))
            raise
        end("finished" if finished else "stopped")
        if not finished:
            tell(
                f"Stopped at step {counters.env_steps:,}. To go on: "
                + shlex.join(["raybow", "resume", directory.location])
            )
        else:
            for message in filter(None, [status["verdict"], *last_words(status["final"])]):
                tell(message)
            if not status["final"] or (config.eval.baseline and not status["final"]["baseline"]):
                command = shlex.join(["raybow", "eval", directory.location])
                cause = (
                    "Too few simulators called in"
                    if config.env.calls_in
                    else "stop.seconds left too little time"
                )
                tell(f"{cause} for the whole last figure. To get it: {command}")
    if listener.error is not None:
        raise listener.error
    return counters, status["final"]


def _league(plan: Plan, backend: Backend, checkpoints: Checkpoints) -> League | None:
    if plan.sides == 1:
        return None
    stored = checkpoints.newest.part(LEAGUE) if checkpoints.newest else None
    return League(backend.share, plan.sides, plan.config.eval.opponent, stored)


def _credit(checkpoints: Checkpoints, plan: Plan, counters: Counters) -> float:
    """The limiter's credit counts samples, so it holds only for the same ratio and the same replay."""
    if checkpoints.newest is None:
        return 0.0
    stored = checkpoints.newest.run
    same_ratio = stored["config"]["replay"]["samples_per_insert"] == plan.config.replay.samples_per_insert
    same_replay = Counters.stored_in(stored).simulator_changes == counters.simulator_changes
    return stored["credit"] if same_ratio and same_replay else 0.0


@contextlib.contextmanager
def _backend(
    plan: Plan, directory: RunDirectory, tell: Callable[[str], None], address: str | None, inline: bool
) -> Iterator[Backend]:
    if inline:
        yield InlineBackend(plan)
        return
    config = plan.config
    actors = machine_cores() if config.actors.count == "auto" else config.actors.count
    frames = 8 * config.block_size * config.env.frame_stack + 4 * actors * config.actors.chunk_size
    store_bytes = 2**30 + frames * plan.spec.frame_bytes
    workers, central = actors + config.replay.shards + 2 + config.actors.central, config.actors.central
    options = {"object_store_bytes": store_bytes, "workers": workers, "tensorflow": not central}
    with ray_session(address, directory.logs, **options):
        from raybow.runtime.ray.backend import RayBackend

        yield RayBackend(plan, tell, cluster=is_cluster(address))

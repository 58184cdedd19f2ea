"""Trains several seeds of one recipe, each in a process of its own, as many at a time as fit."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from raybow import api
from raybow.common.errors import UsageError
from raybow.common.redaction import redacted
from raybow.runtime.ray.reaper import end_with_parent
from raybow.runtime.signals import StopSignals
from raybow.settings import yaml_text
from raybow.settings.keys import Settings
from raybow.settings.machine import Machine
from raybow.settings.plan import Plan
from raybow.settings.resolve import override
from raybow.store.locations import Location, for_reading, for_writing, is_uri
from raybow.store.seeds import MOST_SEEDS, member, members, require_no_seeds, write_seeds
from raybow.summaries import seeds_text

# What a run takes beside its replay.
_RUN_BYTES = 2 * 10**9


class Where(NamedTuple):
    address: str | None
    inline: bool


def parse_seeds(text: str, overrides: Settings) -> list[int]:
    _refuse_a_seed(overrides)
    words = text.replace(",", " ").split()
    if not words or not all(word.isascii() and word.isdecimal() and len(word) < 19 for word in words):
        raise UsageError(f"--seeds takes whole numbers from 0, as in --seeds 0,1,2, not {text!r:.80}.")
    seeds = list(map(int, words))
    if len(seeds) > MOST_SEEDS:
        raise UsageError(f"--seeds takes at most {MOST_SEEDS} seeds, not {len(seeds):,}.")
    if repeated := [seed for seed in seeds if seeds.count(seed) > 1]:
        raise UsageError(f"--seeds has {repeated[0]} more than once, which would only repeat that run.")
    return seeds


def train(
    seeds: Sequence[int],
    config: str | None,
    env: str | None,
    overrides: Settings,
    out: str | None,
    where: Where,
) -> int:
    """Returns the exit status. Each seed gets its config at once, so `resume` can start it at any time."""
    # Before any of the user's code runs, which may change the working directory.
    home, named = (
        Path("runs").absolute(),
        out if out is None or is_uri(out) else Path(out).expanduser().absolute(),
    )
    plan = api.plan_run(config, env, overrides, **where._asdict())
    folder = named or api.fresh_directory(home, plan)
    require_no_seeds(folder)
    runs = [for_writing(member(folder, seed)) for seed in seeds]
    for run in (for_writing(folder), *runs):
        run.require_no_run()
    for seed, run in zip(seeds, runs, strict=True):
        with run.owned():
            run.write_config(plan.config.model_copy(update={"seed": seed}))
            run.write_status({"state": "queued"})
    write_seeds(folder, seeds)
    for note in plan.notes:
        print(note)
    return _carry_on(folder, members(folder), plan, [], where)


def resume(folder: str, env: str | None, overrides: Settings, where: Where) -> int:
    """A run that has finished stays as it is, unless it is given another end."""
    _refuse_a_seed(overrides)
    runs, statuses = members(folder), statuses_in(folder)
    with for_reading(next(iter(runs.values()))) as first:
        plan = api.plan_run(None, env, override(first.read_settings(), overrides), **where._asdict())
    if not any(key.startswith(("steps", "stop.")) for key in overrides):
        runs = {seed: run for seed, run in runs.items() if statuses[seed]["state"] != "finished"}
    flags = [f"--env={env}"] * bool(env) + [
        f"--set={key}={yaml_text.dump(value)}" for key, value in overrides.items()
    ]
    return _carry_on(folder, runs, plan, flags, where)


def statuses_in(folder: Location) -> dict[int, dict[str, Any]]:
    found = {}
    for seed, location in members(folder).items():
        with for_reading(location) as run:
            found[seed] = run.read_status()
    return found


def _refuse_a_seed(overrides: Settings) -> None:
    if "seed" in overrides:
        raise UsageError("Several seeds cannot go with a single seed. Leave that one out.")


def _carry_on(folder: Location, runs: dict[int, str], plan: Plan, flags: list[str], where: Where) -> int:
    at_a_time = min(len(runs), _how_many_fit(plan, where))
    shown = redacted(str(folder))
    print(f"Training {len(runs)} seed(s) in {shown}, {at_a_time} at a time", flush=True)
    flags = flags + ["--inline"] * where.inline + [f"--address={where.address}"] * bool(where.address)
    try:
        return _run_all(runs, flags, at_a_time)
    finally:
        print(f"{seeds_text(statuses_in(folder))}\n`raybow report`, `status` and `resume` take {shown}")


def _how_many_fit(plan: Plan, where: Where) -> int:
    """A learner on a GPU takes all of it, and runs on one cluster would race for the same room."""
    config, machine = plan.config, Machine.here()
    if (
        where.address is not None
        or config.learner.gpu is True
        or config.actors.count == "auto"
        or machine.may_have_gpu
    ):
        return 1
    if plan.maker.is_remote or plan.maker.takes_index:  # Each run counts its `env_index` from 0.
        return 1
    by_memory = int(0.8 * machine.memory / (plan.replay_bytes + _RUN_BYTES))
    return max(1, min(machine.cores // (1 if where.inline else 1 + config.actors.count), by_memory))


def _run_all(runs: dict[int, str], flags: Sequence[str], at_a_time: int) -> int:
    """Resumes each run with these flags, and returns the highest exit status. A signal stops them all."""
    waiting, statuses = list(runs.items()), [0]
    going: dict[subprocess.Popen[bytes], threading.Thread] = {}
    told: set[subprocess.Popen[bytes]] = set()

    def kill() -> None:
        for process in going:
            process.kill()

    with StopSignals(kill) as signals:
        while going or (waiting and not signals.received()):
            while waiting and len(going) < at_a_time and not signals.received():
                seed, run = waiting.pop(0)
                process = subprocess.Popen(
                    [sys.executable, "-m", "raybow", "resume", run, *flags],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    preexec_fn=partial(end_with_parent, signal.SIGTERM),
                )
                going[process] = threading.Thread(target=_relay, args=(seed, process.stdout), daemon=True)
                going[process].start()
            for process in list(going):
                if signals.received() and process not in told:
                    process.send_signal(signal.SIGTERM)  # After a terminal's own signal, it counts once.
                    told.add(process)
                if (status := process.poll()) is not None:
                    going.pop(process).join(1)
                    statuses.append(status if status in (0, 2) else 1)
            time.sleep(0.05)
    return max(statuses)


def _relay(seed: int, output: IO[bytes]) -> None:
    with output:
        for line in output:
            with contextlib.suppress(OSError):
                print(f"seed {seed}: {line.decode(errors='replace').rstrip()}", flush=True)

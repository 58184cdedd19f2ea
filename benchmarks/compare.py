"""Runs raybow and its peers in turn on the same work, and prints the ratios with their spread.

Usage: python benchmarks/compare.py [PART ...] [--repeats N] [--venvs DIR] [--tasks NAME ...] [--patience X]

The parts are race (against PPO and SAC), cartpole, minatar and atari (updates per second) and replay.
Each peer is installed into a virtual environment of its own at its first use.
"""

import argparse
import contextlib
import subprocess
import sys
import threading
import time
import venv
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil
from peers.work import CAPACITY, ENVS, MIN_SIZE, STEPS_PER_UPDATE, WORK
from race import race
from runs import family, memory, train

PEERS = Path(__file__).with_name("peers")
TRAINING_PEERS = ("tianshou", "rllib")
SETTLING_SECONDS, MEASURED_SECONDS = 4, 15


class Result(NamedTuple):
    updates_per_second: float
    first_update_seconds: float
    peak_gigabytes: float


def python_of(peer: str, venvs: Path) -> Path:
    python, done = venvs / peer / "bin/python", venvs / peer / "installed"
    if not done.exists():
        venv.create(venvs / peer, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-r", PEERS / f"{peer}.txt"], check=True)
        done.touch()
    return python


def raybow_settings(name: str) -> list[str]:
    work = WORK[name]
    settings = {
        "env.id": work.env,
        "network.hidden": str(work.hidden).replace(" ", ""),
        "network.torso": {"cartpole": "mlp", "minatar": "minatar", "atari": "nature"}[name],
        "network.layer_norm": "false",
        "network.pooled_features": "false",
        "network.centre_channel": "null",
        "learner.block_updates": {"cartpole": 64, "minatar": 128, "atari": 8}[name],
        "actors.chunk_steps": {"cartpole": 64, "minatar": 32, "atari": 16}[name],
        "learner.publish_period_updates": 256,
        "agent.learning_rate": work.learning_rate,
        "agent.noisy_hidden": "true",
        "agent.atoms": 51,
        "agent.batch_size": work.batch_size,
        "agent.target_period_updates": work.target_period_updates,
        "replay.samples_per_insert": work.batch_size / STEPS_PER_UPDATE,
        "replay.capacity": CAPACITY,
        "replay.min_size": MIN_SIZE,
        "actors.envs_per_actor": ENVS[name],
        "eval.period_steps": 1e9,  # The peers do not evaluate here either.
        "stop.return": "null",
    }
    return [f"{key}={value}" for key, value in settings.items()]


def raybow_arguments(name: str) -> str:
    return " --set ".join([f"{name} --steps 1e9", *raybow_settings(name)])


def stand_alone_rate(name: str) -> float:
    command = [sys.executable, PEERS.with_name("update_rate.py"), name, *raybow_settings(name)]
    return float(subprocess.check_output(command).splitlines()[-1].split()[0])


def measure(process: subprocess.Popen, started: float, latest: Callable[[], tuple[float, int]]) -> Result:
    """`latest` gives a count of updates, and its time on any clock."""
    peak, first, points = 0, None, set()
    while first is None or time.monotonic() < first + SETTLING_SECONDS + MEASURED_SECONDS:
        if process.poll() is not None:
            raise SystemExit(f"{process.args} ended with status {process.returncode}.")
        if latest()[1] and first is None:
            first = time.monotonic()
        if first is not None and time.monotonic() > first + SETTLING_SECONDS:
            points.add(latest())
        if len(points) % 10 == 1:  # Rarely: reading it costs the contestant time.
            peak = max(peak, memory(process))
        time.sleep(0.2)
    return Result(
        np.polyfit(*np.array(list(points)).T, 1)[0], first - started, max(peak, memory(process)) / 1e9
    )


@contextlib.contextmanager
def peer_process(python: Path, *arguments: object) -> Iterator[subprocess.Popen]:
    command = [python, *map(str, arguments)]
    with subprocess.Popen(command, cwd=PEERS, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            for member in family(process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def follow(process: subprocess.Popen) -> Callable[[], tuple[float, int]]:
    latest = [(0.0, 0)]

    def read() -> None:
        with contextlib.suppress(ValueError):  # The pipe is closed at the end.
            for line in process.stdout:
                if line.startswith(b"updates "):
                    latest[0] = time.monotonic(), int(line.split()[1])

    threading.Thread(target=read, daemon=True).start()
    return lambda: latest[0]


def spread(values: list[float] | np.ndarray, digits: int = 1) -> str:
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def on_ray(name: str, extra: str) -> Result:
    with train(f"{raybow_arguments(name)} {extra}") as run:

        def latest() -> tuple[float, int]:
            status = run.status()
            return status.get("seconds", 0), status.get("updates", 0)

        result = measure(run.process, run.started, latest)
        run.process.kill()
    return result


def training(name: str, repeats: int, venvs: Path) -> None:
    variants = {"raybow": "auto"} | ({"raybow in float32": "float32"} if name == "atari" else {})
    results: dict[str, list[Result]] = defaultdict(list)
    alone = []
    for seed in range(repeats):
        alone.append(stand_alone_rate(name))
        for variant, precision in variants.items():
            results[variant].append(on_ray(name, f"--seed {seed} --set learner.precision={precision}"))
        for peer in TRAINING_PEERS:
            with peer_process(python_of(peer, venvs), f"run_{peer}.py", name, seed) as process:
                results[peer].append(measure(process, time.monotonic(), follow(process)))
    rates = {}
    for contestant, runs in results.items():
        rates[contestant], firsts, peaks = np.transpose(runs)
        print(
            f"{name}, {contestant}: {spread(rates[contestant])} updates/s, "
            f"the first after {spread(firsts)} s, {max(peaks):.2f} GB"
        )
    shares = spread(100 * rates["raybow"] / np.array(alone), 0)
    print(f"{name}, alone: {spread(np.array(alone))} updates/s; on Ray {shares}% of it")
    faster = np.max([rates[peer] for peer in TRAINING_PEERS], axis=0)
    for variant in variants:
        print(f"{name}, {variant}: {spread(rates[variant] / faster, 2)} times the faster peer", flush=True)


def replay(repeats: int, venvs: Path) -> None:
    pythons = {"raybow": sys.executable, "cpprb": python_of("cpprb", venvs)}
    order = [(who, case) for case in ("small", "atari") for who in pythons] + [("raybow", "huge")]
    rates: dict[tuple[str, str], list[float]] = {key: [] for key in order}
    for _ in range(repeats):
        for who, case in order:
            rates[who, case].append(
                float(subprocess.check_output([pythons[who], PEERS / "run_replay.py", who, case]))
            )
    for (who, case), values in rates.items():
        print(f"replay, {case}, {who}: {spread(values, 0)} samples/s")
    pairs = {f"{case} against cpprb": (("raybow", case), ("cpprb", case)) for case in ("small", "atari")}
    for label, (one, other) in (
        pairs | {"10M against 1M": (("raybow", "huge"), ("raybow", "small"))}
    ).items():
        print(f"replay, {label}: {spread(np.divide(rates[one], rates[other]), 2)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["race", *WORK, "replay"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--venvs", type=Path, default=Path("~/.cache/raybow/peers").expanduser())
    parser.add_argument("--tasks", nargs="*", default=[], help="of the race; by default all")
    parser.add_argument(
        "--patience", type=float, default=20, help="a peer is stopped at this times raybow's time"
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "race":
            race(
                python_of("sb3", arguments.venvs.absolute()),
                arguments.tasks,
                arguments.repeats,
                arguments.patience,
            )
        elif part == "replay":
            replay(arguments.repeats, arguments.venvs.absolute())
        else:
            training(part, arguments.repeats, arguments.venvs.absolute())


if __name__ == "__main__":
    main()

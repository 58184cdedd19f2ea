"""Runs the `raybow` command for the benchmarks, and reads what it leaves."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

Row = dict[str, Any]


class Run:
    def __init__(self, directory: Path, arguments: str) -> None:
        self.directory = directory
        self.started = time.monotonic()
        command = [sys.executable, "-m", "raybow", *arguments.split()]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def going(self) -> bool:
        return self.process.poll() is None

    def wait(self) -> float:
        """Returns the seconds from command to exit."""
        if self.process.wait():
            raise SystemExit(f"The run failed with status {self.process.returncode}.")
        return time.monotonic() - self.started

    def status(self) -> Row:
        try:
            return json.loads((self.directory / "status.json").read_text())
        except FileNotFoundError:
            return {"state": "starting", "workers": []}

    def metrics(self, phase: str) -> list[Row]:
        rows = map(json.loads, (self.directory / "metrics.jsonl").read_text().splitlines())
        return [row for row in rows if row["phase"] == phase]

    def rate(self, counter: str) -> float:
        """Per second, from the end of the warm-up to the last full report."""
        first, last = self.metrics("warmup")[0], self.metrics("train")[-2]
        return (last[counter] - first[counter]) / (last["seconds"] - first["seconds"])


def family(process: subprocess.Popen) -> list[psutil.Process]:
    try:
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def memory(process: subprocess.Popen) -> int:
    """Of a process and its descendants, with each shared page counted once (PSS)."""
    total = 0
    for member in family(process):
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def steady_rate(status: Callable[[], Row], counter: str = "updates", seconds: int = 10) -> float:
    """The slope of the steps over time, once all workers are up and that counter has begun to count."""
    while not status().get(counter) or "to start" in status()["waiting"]:
        time.sleep(0.2)
    time.sleep(2)
    points = set()
    for _ in range(5 * seconds):
        now = status()
        points.add((now["seconds"], now["env_steps"]))
        time.sleep(0.2)
    return np.polyfit(*np.array(list(points)).T, 1)[0]


@contextlib.contextmanager
def train(arguments: str) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as out, Run(Path(out), f"train {arguments} --out {out}") as run:
        yield run


def parse_tasks(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """The tasks, seeds and `parser`'s own arguments, and the flags after `--`, which go to `raybow train`."""
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    words = [*sys.argv[1:], "--"]
    end = words.index("--")
    return parser.parse_args(words[:end]), words[end + 1 : -1]

"""Watches the memory of every process for 30 minutes of a MinAtar run whose replay is full.

A process has two lines: its own memory, and all that is resident, which adds the libraries and the pages of
Ray's object store that it has touched. The store's line is what the system has committed to it. Linux only.

Usage: python benchmarks/soak.py [MINUTES]
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from runs import Run, family, train

CAPACITY = 20_000
SAMPLE_SECONDS = 5


def memory(run: Run) -> dict[str, int]:
    roles = {worker["pid"]: worker["role"] for worker in run.status()["workers"]} | {
        run.process.pid: "driver"
    }
    sizes = {}
    for process in family(run.process):
        name, info = f"{roles.get(process.pid, process.name())} {process.pid}", process.memory_info()
        sizes |= {f"{name}, own": info.rss - info.shared, f"{name}, resident": info.rss}
        if process.name() == "raylet":
            files = [fd for fd in Path(f"/proc/{process.pid}/fd").iterdir() if "plasma" in str(fd.readlink())]
            sizes["object store"] = sum(fd.stat().st_blocks * 512 for fd in files)
    return sizes


def main(minutes: str = "30") -> None:
    history = defaultdict(list)
    often = f"--set checkpoint.period_seconds=20 --set eval.period_steps={CAPACITY}"
    with train(f"minatar --steps 1e9 --set replay.capacity={CAPACITY} {often}") as run:
        # By then the replay has been filled twice, and everything has been done at least once.
        while run.status().get("env_steps", 0) < 3 * CAPACITY or run.status()["seconds"] < 60:
            time.sleep(1)
        end = time.monotonic() + 60 * float(minutes)
        while time.monotonic() < end:
            for name, size in memory(run).items():
                history[name].append(size / 1e6)
            time.sleep(SAMPLE_SECONDS)
        status = run.status()
    print(f"{status['env_steps']:,} steps, {status['updates']:,} updates, {status['restarts']} restarts")
    print("Median MB over each sixth of the time, and the change from the first to the last:")
    for name, sizes in history.items():
        parts = [median(sizes[len(sizes) * i // 6 : len(sizes) * (i + 1) // 6]) for i in range(6)]
        print(f"{name:30}", *(f"{part:8.1f}" for part in parts), f"{parts[-1] / parts[0] - 1:+7.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

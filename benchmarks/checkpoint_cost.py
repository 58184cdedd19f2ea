"""What checkpoints cost a Pong run with 200,000 transitions stored.

A first command fills the replay with no checkpoints, which gives the memory to compare with, and then writes
all of it at once. A second resumes, with a checkpoint every 15 s. A machine's speed drifts by more than the
cost, so that run is compared with itself: the 5 s from each checkpoint's start against the time between.

Usage: python benchmarks/checkpoint_cost.py
"""

import time

import numpy as np
from runs import Run, memory, train

STORED = 200_000
PERIOD_SECONDS, AFFECTED_SECONDS, MEASURED_SECONDS = 15, 5, 50


def learn_a_while(run: Run, updates: int) -> None:
    while run.status().get("updates", 0) < updates or run.status()["state"] != "running":
        time.sleep(0.5)


def main() -> None:
    sizes = f"--set replay.capacity={STORED + 2_000} --set replay.min_size={STORED}"
    with train(f"atari --actors 2 {sizes} --set checkpoint.period_seconds=1e9") as first:
        learn_a_while(first, 250)
        total = peak = memory(first.process)
        first.process.terminate()
        stopping = time.monotonic()
        while first.going():
            peak = max(peak, memory(first.process))
            time.sleep(0.05)
        print(f"{first.status()['replay_size']:,} transitions, {total / 1e9:.2f} GB in all processes")
        print(f"all at once: {time.monotonic() - stopping:.1f} s to exit, {peak / total - 1:+.1%} memory")

        updates = first.status()["updates"]
        settings = f"--set checkpoint.period_seconds={PERIOD_SECONDS} --set learner.report_period_updates=1"
        with Run(first.directory, f"resume {first.directory} {settings}") as second:
            learn_a_while(second, updates + 1)
            print(f"resumed in {time.monotonic() - second.started:.1f} s")
            origin = second.metrics("train")[-1]["seconds"]
            offset, peak, known, starts = second.status()["seconds"] - time.monotonic(), 0, {"00000001"}, []
            while time.monotonic() + offset < origin + MEASURED_SECONDS:
                peak = max(peak, memory(second.process))
                if new := {folder.name for folder in second.directory.glob("checkpoints/0*")} - known:
                    known |= new
                    starts.append(
                        time.monotonic() + offset - 1
                    )  # The learner is asked before a folder is made.
                time.sleep(0.2)
            rows = [
                (row["seconds"], row["updates"])
                for row in second.metrics("train")
                if row["seconds"] >= origin
            ]

    seconds, counts = np.array(rows).T
    starts = np.array([start for start in starts if start + AFFECTED_SECONDS < seconds[-1]])
    affected = np.sum(
        np.interp(starts + AFFECTED_SECONDS, seconds, counts) - np.interp(starts, seconds, counts)
    )
    window = AFFECTED_SECONDS * len(starts)
    calm_rate = (counts[-1] - counts[0] - affected) / (seconds[-1] - seconds[0] - window)
    lost = (window - affected / calm_rate) / len(starts)
    print(f"{len(starts)} checkpoints at {calm_rate:.1f} updates/s: each costs {lost:.2f} s of learning,")
    print(f"which is {lost / 60:.1%} at one a minute; {peak / total - 1:+.1%} memory at the peak")


if __name__ == "__main__":
    main()

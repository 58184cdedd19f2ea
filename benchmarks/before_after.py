"""An actor's steps and a learner's updates per second, in another checkout and in this one, by turns.

Usage: python benchmarks/before_after.py CHECKOUT [TASK ...]
"""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

HERE = Path(__file__).absolute()
TASKS = {
    "CartPole": "CartPole-v1",
    "vector": f"{HERE.with_name('data_path.py')}:cartpoles",
    "MinAtar": "MinAtar/Breakout-v0",
    "Connect Four": "classic/connect_four_v3",
}
TURNS, TURN_SECONDS = 61, 0.15  # Short, since a shared machine's speed changes from second to second.


def rate(job: Callable[[], int]) -> float:
    started, done = time.monotonic(), 0
    while time.monotonic() - started < TURN_SECONDS:
        done += job()
    return done / (time.monotonic() - started)


def serve(env: str) -> None:
    """Measures the rate that each line of the input names. Exploration has decayed, as in most of a run."""
    from raybow.actors.protocol import ActOrder
    from raybow.runtime.backend import InlineRemote, share_inline
    from raybow.runtime.roles import Host, WorkerId
    from raybow.settings.resolve import resolve

    plan = resolve(None, env, {"exploration.scout_share": 0.0}, processes="one")
    actor, shard, learner = (
        Host(plan, WorkerId(role, 0, 0), share_inline, inline=True).call
        for role in ("actor", "replay", "learner")
    )
    for worker in (actor, shard, learner):
        worker("start")
    for worker in (actor, learner):
        worker("connect", {0: InlineRemote(shard)})
    jobs = {
        "steps": lambda: actor("act", ActOrder(10**9, 10**6, None)).steps,
        "updates": lambda: learner("learn", 10**6).updates,
    }
    for line in sys.stdin:
        print(rate(jobs[line.strip()]), flush=True)


def compare(task: str, before: Path) -> None:
    def ask(side: subprocess.Popen, what: str) -> float:
        print(what, file=side.stdin, flush=True)
        return float(side.stdout.readline())

    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, HERE, "--serve", TASKS[task]],
                    env=os.environ | {"PYTHONPATH": str(checkout), "PYGAME_HIDE_SUPPORT_PROMPT": "1"},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for checkout in (before, HERE.parents[1])
        ]
        for what in ("steps", "updates"):
            old, new = np.transpose([[ask(side, what) for side in sides] for _ in range(1 + TURNS)][1:])
            rates = f"{np.median(old):,.0f} and {np.median(new):,.0f} {what}/s"
            print(f"{task}: {rates}, {np.median(new / old):.0%} turn by turn", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        for name in sys.argv[2:] or TASKS:
            compare(name, Path(sys.argv[1]).absolute())

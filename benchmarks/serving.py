"""What simulators that own their loop or call in have to wait for.

Usage: python benchmarks/serving.py loop | serve RUN | listen [--mixed]

`serve` takes a run on CartPole. In `listen`, each of eight clients has a pace of its own, from 1 to 100 ms a
step; with `--mixed`, every step draws its own time from that range.
"""

import asyncio
import contextlib
import itertools
import json
import random
import re
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from runs import train

import raybow

Ask = Callable[[dict], Awaitable[Any]]
EXAMPLE = Path(__file__).parents[1] / "examples/cart_pole.py"
AT_ONCE = """
import sys
from aiohttp import web

async def act(request):
    await request.read()
    return web.json_response({"action": 0})

app = web.Application()
app.add_routes([web.post("/act", act)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
"""


def loop() -> None:
    def simulate(decide: Any, seed: int) -> None:
        for _ in range(steps):
            decide(0, 1.0)

    env, steps = raybow.from_loop(simulate, *[gymnasium.spaces.Discrete(2)] * 2), 10**6
    env.reset(seed=0)
    started = time.perf_counter()
    for _ in range(steps):
        env.step(0)
    print(f"{time.perf_counter() - started:.1f} µs a decision")
    before = psutil.Process().memory_info().rss
    for _ in range(10**6):
        env.reset()
    print(f"{(psutil.Process().memory_info().rss - before) / 1e6:.1f} MB more after 1M abandoned episodes")


@contextlib.asynccontextmanager
async def connection(port: int) -> AsyncIterator[Ask]:
    """A bare client, which leaves the cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def ask(request: dict) -> Any:
        body = json.dumps(request)
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"POST /act HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        length = re.search(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        return json.loads(await reader.readexactly(int(length[1])))["action"]

    with contextlib.closing(writer):
        yield ask


async def hammer(port: int, observations: np.ndarray) -> tuple[list[float], list[int]]:
    times, actions = [], []
    async with connection(port) as ask:
        for observation in observations.tolist():
            started = time.perf_counter()
            actions.append(await ask({"observation": observation}))
            times.append(time.perf_counter() - started)
    return times, actions


async def serve(run: str) -> None:
    command = [sys.executable, "-m", "raybow", "serve", run, "--port", "0"]
    observations = np.random.default_rng(0).normal(0, 0.1, (64, 500, 4))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            times, _ = await hammer(port, observations[:20].reshape(-1, 4))
            print(
                "One client: median {:.2f} ms, 99% within {:.2f}".format(
                    *np.percentile(times, [50, 99]) * 1e3
                )
            )
            for _ in range(4):
                started = time.perf_counter()
                answers = await asyncio.gather(*(hammer(port, own) for own in observations))
                rate, memory = (
                    64 * 500 / (time.perf_counter() - started),
                    psutil.Process(server.pid).memory_info(),
                )
                print(f"64 clients: {rate:,.0f} a second; the server holds {memory.rss / 1e6:.1f} MB")
        finally:
            server.terminate()
    policy = raybow.load_policy(run)
    same = np.equal([x for _, x in answers[:20]], [[policy.act(x) for x in own] for own in observations[:20]])
    print(f"{same.sum():,} of {same.size:,} actions equal load_policy's")


class Clients:
    """Eight carts and poles. Every 10 s one of them is killed, and a new one starts."""

    def __init__(self, port: int, mixed: bool) -> None:
        self._port, self._mixed, self._episodes, self.steps = port, mixed, itertools.count(), 0

    async def rate(self, over: Callable[[], bool]) -> float:
        """Steps a second, from the first answer to the last."""
        paces = np.geomspace(1e-3, 0.1, 8).tolist()
        tasks = [asyncio.create_task(self._play(pace)) for pace in paces]
        while not self.steps:
            await asyncio.sleep(0.01)
        started = self._answered_at
        for tick in itertools.takewhile(lambda _: not over(), itertools.count(1)):
            await asyncio.sleep(0.5)
            if tick % 20 == 0:
                tasks[victim := tick // 20 % 8].cancel()
                tasks[victim] = asyncio.create_task(self._play(paces[victim]))
        for task in tasks:
            task.cancel()
        return self.steps / (self._answered_at - started)

    async def _play(self, pace: float) -> None:
        env = gymnasium.make("CartPole-v1")
        while True:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                async with connection(self._port) as ask:
                    while True:
                        await self._episode(env, ask, pace)
            await asyncio.sleep(0.1)

    async def _episode(self, env: gymnasium.Env, ask: Ask, pace: float) -> None:
        episode, (observation, _), reward, ends = next(self._episodes), env.reset(), 0.0, (False, False)
        for step in itertools.count():
            request = {
                "episode": episode,
                "step": step,
                "observation": observation.tolist(),
                "reward": reward,
            }
            action = await ask(request | {"terminated": ends[0], "truncated": ends[1]})
            self._answered_at = time.monotonic()
            if any(ends):
                return
            observation, reward, *ends, _ = env.step(action)
            self.steps += 1
            await asyncio.sleep(random.uniform(1e-3, 0.1) if self._mixed else pace)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


async def listen(mixed: bool) -> None:
    with subprocess.Popen([sys.executable, "-c", AT_ONCE, str(port := free_port())]) as server:
        deadline = time.monotonic() + 15
        best = await Clients(port, mixed).rate(lambda: time.monotonic() > deadline)
        server.terminate()
    flags = f"--set env.kwargs.port={(port := free_port())} --set stop.return=475 --set stop.seconds=540"
    with train(f"--env {EXAMPLE}:make {flags}") as run:
        rate = await Clients(port, mixed).rate(lambda: not run.going())
        seconds, steps = run.wait(), run.status()["env_steps"]
        print(f"{rate:,.0f} steps/s, {rate / best:.0%} of {best:,.0f}; {steps:,} steps in {seconds:.0f} s")
        score = raybow.evaluate(run.directory, env="CartPole-v1", overrides={"env.kwargs": {}})
        print(f"The last figure is {run.status()['final']['mean']}; Gymnasium's own gives {score.mean}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["loop"]:
            loop()
        case ["serve", directory]:
            asyncio.run(serve(directory))
        case ["listen", *rest]:
            asyncio.run(listen("--mixed" in rest))
        case _:
            sys.exit(__doc__)

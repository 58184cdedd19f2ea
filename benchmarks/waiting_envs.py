"""Steps per second of whole runs on environments that only wait, 20 ms a step, or that compute for 10 ms.

Usage: python benchmarks/waiting_envs.py sized     both kinds with no flags, and with one actor of 16
       python benchmarks/waiting_envs.py scaling   1 to 32 actors, with one environment each
       python benchmarks/waiting_envs.py delay     4 actors on another host, near and 5 ms away (needs root)
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from runs import steady_rate, train

ENV = f"--env {Path(__file__).absolute()}:Waiting --set eval.max_episode_steps=100"
# So little learning that two cores are enough for it and for 32 actors.
LIGHT = f"{ENV} --steps 1e9 --set replay.min_size=100 --set replay.samples_per_insert=4"
LIGHT += " --set eval.period_steps=1e9"


class Waiting(gymnasium.Env):
    """Episodes of 200 steps. It pays for the action that names the sign of the first number."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self._states, self._time = self.np_random.uniform(-1, 1, (201, 4)).astype(np.float32), 0
        return self._states[0], {}

    def pass_time(self) -> None:
        time.sleep(0.02)

    def step(self, action: int) -> tuple:
        self.pass_time()
        self._time += 1
        reward = float(action == (self._states[self._time - 1, 0] > 0))
        return self._states[self._time], reward, False, self._time == 200, {}


class Computing(Waiting):
    def pass_time(self) -> None:
        started = time.thread_time()
        while time.thread_time() - started < 0.01:
            pass


def sized() -> None:
    for kind in ("Computing", "Waiting"):
        for flags in ("--actors 1 --set actors.envs_per_actor=16", ""):
            with train(f"--env {Path(__file__).absolute()}:{kind} {flags}") as run:
                print(f"{kind}, {flags or 'no flags'}: {steady_rate(run.status, seconds=40):,.0f} steps/s")


def scaling() -> None:
    rates = {}
    for actors in (1, 16, 32):
        with train(f"{LIGHT} --actors {actors} --set actors.envs_per_actor=1") as run:
            rates[actors] = steady_rate(run.status, seconds=30)
        print(f"{actors}: {rates[actors]:,.1f} steps/s, {rates[actors] / actors / rates[1]:.1%} of linear")


def delay() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    import hosts

    if reason := hosts.why_not():
        raise SystemExit(reason)
    rates = {}
    for seconds in (0, 0.005):
        with tempfile.TemporaryDirectory() as folder, hosts.Network(Path(folder)) as network:
            head = network.add_host("head", checkout=True, RAY_AUTH_TOKEN="benchmark")
            far = network.add_host("far", checkout=True, delay_seconds=seconds, RAY_AUTH_TOKEN="benchmark")
            head.run("ray start --head --num-cpus=1 --include-dashboard=false")
            far.run(f"ray start --address={head.address}:6379 --num-cpus=4")
            head.start(
                f"raybow train {LIGHT} --address auto --actors 4 --set actors.envs_per_actor=4 --out run >log"
            )

            def status(file: Path = head.home / "run/status.json") -> dict:
                return json.loads(file.read_text()) if file.exists() else {"workers": []}

            rates[seconds] = steady_rate(status)
            distant = sum(w["role"] == "actor" and w["address"] == far.address for w in status()["workers"])
        print(f"{seconds * 1e3:g} ms each way, {distant} distant actors: {rates[seconds]:,.1f} steps/s")
    print(f"{rates[0.005] / rates[0]:.1%} is kept")


if __name__ == "__main__":
    {"sized": sized, "scaling": scaling, "delay": delay}[sys.argv[1]]()

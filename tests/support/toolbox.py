"""What many tests share: small settings, specs and chunks, and a way to drive the command line."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from dm_env import specs

from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.envs.survey import survey
from raybow.actors.sources.protocol import Turns
from raybow.common.items import Chunk
from raybow.common.messages import Weights
from raybow.common.networks.architecture import Architecture
from raybow.common.networks.network import Network
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.transitions import Transitions, transition_spec
from raybow.replay.layout import Layout
from raybow.replay.shard import Shard
from raybow.settings.environment import stored_form
from raybow.settings.keys import to_config
from raybow.settings.resolve import resolve
from raybow.store.policies import PolicyWriter
from raybow.store.run_directory import RunDirectory

ROOT = Path(__file__).parents[2]
SMALL = {
    "network.hidden": [32],
    "agent.batch_size": 32,
    "agent.learning_rate": 2e-3,
    "agent.target_period_updates": 50,
    "replay.min_size": 200,
    "replay.capacity": 10_000,
    "exploration.decay_steps": 1_000,
    "actors.count": 1,
    "actors.envs_per_actor": 8,
    "eval.episodes": 4,
}
SPEC = EnvSpec.from_dm_env(specs.Array((), np.int64), specs.DiscreteArray(2))


def toy(name):
    return f"{Path(__file__).with_name('toy_envs.py')}:{name}"


def config(**settings):
    """Keys are written with two underscores for the dot."""
    return to_config({"env.id": "none"} | {key.replace("__", "."): value for key, value in settings.items()})


def architecture(observation_spec, actions=3, **settings):
    spec = EnvSpec.from_dm_env(observation_spec, specs.DiscreteArray(actions))
    return Architecture.of(config(**settings), spec)


def turns_of(steps, legal=None):
    """Of streams in lockstep."""
    return Turns(steps, steps, np.arange(len(steps.reward)), steps.first | ~steps.ended, legal)


def numbered_chunk(first, size):
    """Transition i goes from the frame `first + i` to the next, and its reward is `first + i` too."""
    rows = np.arange(size, dtype=np.int32)
    frames = {"observation": np.arange(first, first + size + 1)}
    numbers = rows % 2, np.float32(first + rows), np.ones(size, np.float32)
    return Chunk(frames, transition_items(rows[:, None], *numbers, rows[:, None] + 1))


def transition_items(*fields):
    return dict(zip(transition_spec(config()).fields, fields, strict=True))


def transitions(chunk):
    return Transitions.of(chunk.spelt_out(transition_spec(config(agent__episode_steps=1))))


def probe(source):
    """The spec that a new run would have."""
    *_, found = survey(source, in_pairs=False)
    return stored_form(found, revision=2)


def batch_of(source, seeds, concurrent=None):
    return make_batch(source, probe(source), seeds, 0, concurrent)


def layout(capacity=1, frames=None):
    return Layout(SPEC, transition_spec(config()), capacity, frames or 2 * capacity)


def shard(capacity, *, frames=None, exponent=1.0, index=0, incarnation=0):
    return Shard(layout(capacity, frames), exponent, 0, index, incarnation)


def spelt(drawn):
    """The items of a draw or of a sample."""
    return drawn.chunk.spelt_out(layout().item)


def untrained_run(directory, env, settings=None, favourite=None):
    """A run directory whose policy has random weights, input scaling and bounds.

    With a scalar head, it can be made to play a `favourite` action.
    """
    plan, rng = resolve(None, env, settings or {}), np.random.default_rng(0)
    run, network = RunDirectory(directory), Network(plan.architecture)
    arrays = network.saver.to_arrays() | {"support/bounds": np.float32([-4, 9])}
    for name, array in arrays.items():
        if name.startswith("input/"):
            arrays[name] = np.float32(rng.uniform(0.5, 3, array.shape))
        if name.endswith(("head/kernel", f"/{len(plan.architecture.hidden)}/kernel")) and "torso" not in name:
            arrays[name] *= 10 if name == "head/kernel" else 100
    if favourite is not None:
        arrays["head/bias"][favourite] = 1e3
    described = {"keras_torso": network.torso.describe()} if plan.architecture.custom_torso else {}
    run.write_config(plan.config)
    PolicyWriter(run, plan.architecture.model_copy(update=described)).offer(Weights((0, 0), arrays))
    return directory


def copy_checkout(copy):
    """The files that git tracks or would track, as they are now."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(
        None, subprocess.check_output(command, cwd=ROOT, env=variables, text=True).split("\0")
    ):
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def metrics(directory, phase=None):
    rows = [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]
    return [row for row in rows if phase in (None, row["phase"])]


def status(directory):
    return json.loads((directory / "status.json").read_text())


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """`raybow ...` in a process group of its own, as a shell would start it."""

    def __init__(self, directory, *words, cwd=None, variables=None):
        self.directory = directory
        self._log = directory.with_name(f"{directory.name}-{time.monotonic_ns()}.out")
        self.family = set()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("raybow"), *map(str, words)],
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                cwd=cwd,
                env=os.environ | (variables or {}),
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition):
        """Waits for a status that meets the condition, and returns it."""

        def met():
            assert self.process.poll() is None, self.output
            self._note_family()
            now = status(self.directory) if (self.directory / "status.json").exists() else None
            return now if now and now["state"] == "running" and condition(now) else None

        return wait_for(met)

    def signal_group(self, number):
        self._note_family()
        os.killpg(self.process.pid, number)

    def end(self):
        def ended():
            self._note_family()
            return self.process.poll() is not None

        wait_for(ended)
        return self.process.returncode

    def survivors(self):
        return [process for process in self.family if alive(process)]

    def _note_family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.family.update(psutil.Process(self.process.pid).children(recursive=True))


def pid_of(now, role, index=0):
    return next(
        (w["pid"] for w in now["workers"] if (w["role"], w["index"], w["ready"]) == (role, index, True)), None
    )

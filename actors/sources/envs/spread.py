"""Spreads a batch of slow simulators over several processes."""

import contextlib
import itertools
import pickle
import time
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.faults import closed_on_error
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.envs.protocol import BatchedEnv, Steps, View
from raybow.common.errors import RaybowError
from raybow.common.measures import EpisodeInfo, add_numbers
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils import heartbeat
from raybow.common.utils.children import Child, count_as_ours

_BEAT, _BEAT_SECONDS = None, 0.1
_EXIT_SECONDS = 5.0


class SpreadBatch:
    """A `BatchedEnv` that gives the same steps as `make_batch` would. It is not for games or vectors."""

    def __init__(
        self, maker: EnvMaker, spec: EnvSpec, seeds: Sequence[int], concurrent: bool | None, processes: int
    ) -> None:
        self.spec, self.size = spec, len(seeds)
        bounds = [number * self.size // processes for number in range(processes + 1)]
        self._parts = {Child(_serve): slice(*pair) for pair in itertools.pairwise(bounds)}
        with closed_on_error(self):
            for child, rows in self._parts.items():
                child.pipe.send_bytes(cloudpickle.dumps((maker, spec, seeds[rows], rows.start, concurrent)))
            self._answers(list(self._parts))

    def reset(self) -> Steps:
        return _joined(self._ask_all("reset"))

    def step(
        self, actions: np.ndarray, active: np.ndarray | None = None, exact: Mapping[int, Any] = {}
    ) -> Steps:
        for child, rows in self._parts.items():
            own = {row - rows.start: x for row, x in exact.items() if rows.start <= row < rows.stop}
            child.pipe.send(("step", actions[rows], None if active is None else active[rows], own))
        return _joined(self._answers(list(self._parts)))

    def view(self, row: int) -> View:
        child, rows = next((child, rows) for child, rows in self._parts.items() if row < rows.stop)
        child.pipe.send(("view", row - rows.start))
        return self._answers([child])[0]

    def episode_infos(self, rows: np.ndarray) -> list[EpisodeInfo]:
        return [*itertools.chain(*self._ask_all("episode_infos", rows))]

    def reseed(self, seeds: Sequence[int]) -> bool:
        return all(self._ask_all("reseed", seeds))

    def rebuild(self, seeds: Sequence[int]) -> None:
        self._ask_all("rebuild", seeds)

    def take_faults(self) -> list[str]:
        return [*itertools.chain(*self._ask_all("take_faults"))]

    def close(self) -> None:
        parts, self._parts = self._parts, {}
        for child in parts:
            with contextlib.suppress(OSError):
                child.pipe.send(("close",))
        for child in parts:
            with contextlib.suppress(EOFError, OSError):
                while True:  # until it has closed its simulators and its pipe
                    child.pipe.recv_bytes()
                    heartbeat.beat()
            child.end(_EXIT_SECONDS)

    def _ask_all(self, method: str, *by_row: Any) -> list[Any]:
        for child, rows in self._parts.items():
            child.pipe.send((method, *(each[rows] for each in by_row)))
        return self._answers(list(self._parts))

    def _answers(self, children: list[Child]) -> list[Any]:
        answers = []
        for child in children:
            try:
                while (message := child.pipe.recv()) is _BEAT:
                    heartbeat.beat()
            except (EOFError, OSError):
                raise RuntimeError(f"A simulator ended its process: {child.cause_of_death()}.") from None
            heartbeat.beat()
            answer, seconds = message
            if isinstance(answer, Exception):
                raise answer
            count_as_ours(seconds)
            answers.append(answer)
        return answers


def _joined(parts: list[Steps]) -> Steps:
    step_type, reward, discount = (np.concatenate([part[n] for part in parts]) for n in range(3))
    frames = {
        name: np.concatenate([part.observation[name] for part in parts]) for name in parts[0].observation
    }
    times = [part.elapsed for part in parts if part.elapsed is not None]
    return Steps(step_type, reward, discount, frames, None, np.concatenate(times) if times else None)


def _serve(parent: Connection) -> None:
    def send(answer: Any, seconds: float = 0.0) -> None:
        parent.send_bytes(cloudpickle.dumps((answer, seconds)))

    with parent, heartbeat.sent_by(lambda: parent.send(_BEAT), _BEAT_SECONDS):
        try:
            with contextlib.closing(make_batch(*pickle.loads(parent.recv_bytes()))) as envs:
                send(None)
                while (call := parent.recv()) != ("close",):
                    started = time.process_time()
                    send(_answer(envs, *call), time.process_time() - started)
        except Exception as error:
            send(error if isinstance(error, RaybowError) else RuntimeError(traceback.format_exc().rstrip()))


def _answer(envs: BatchedEnv, method: str, *arguments: Any) -> Any:
    answer = getattr(envs, method)(*arguments)
    if method != "episode_infos":
        return answer
    numbers: list[dict[str, float]] = [{} for _ in answer]  # The rest of an `info` might not pickle.
    for last, info in zip(numbers, answer, strict=True):
        add_numbers(last, info.last)
    return [EpisodeInfo(last, info.sums) for last, info in zip(numbers, answer, strict=True)]

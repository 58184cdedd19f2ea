"""Steps one vector environment as a batch, and rebuilds it whole when it fails."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from raybow.actors.sources.envs.builder import Builder
from raybow.actors.sources.envs.faults import FaultLog, closed_on_error, describe
from raybow.actors.sources.envs.protocol import Steps, View
from raybow.actors.sources.envs.reading import ActionSpaceWatch
from raybow.actors.sources.envs.vector_adapter import VectorSimulator
from raybow.common.errors import RunError, UsageError
from raybow.common.measures import EpisodeInfo
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils import heartbeat


class VectorBatch:
    """A `BatchedEnv` that steps all rows, active or not."""

    def __init__(self, builder: Builder, spec: EnvSpec, size: int) -> None:
        self.spec, self.size = spec, size
        self._builder = builder
        self._faults, self._spaces = FaultLog(1), ActionSpaceWatch(spec)
        self._steps_since_build = 0
        with closed_on_error(self):
            builder.build(0)
            self._simulator = self._open()
        self._infos = self._simulator.infos

    def reset(self) -> Steps:
        return self._guarded(self._simulator.reset)

    def step(
        self, actions: np.ndarray, active: np.ndarray | None = None, exact: Mapping[int, Any] = {}
    ) -> Steps:
        self._spaces.step(self._builder.envs)
        self._infos = self._simulator.infos  # They outlive the simulator if it fails now.
        steps = self._guarded(lambda: self._simulator.step(actions, exact))
        self._steps_since_build += 1
        if steps.ended.any():
            self._faults.episode_ended()
        return steps

    def view(self, row: int) -> View:
        return self._simulator.view(row)

    def episode_infos(self, rows: np.ndarray) -> list[EpisodeInfo]:
        return self._infos.of(rows)

    def reseed(self, seeds: Sequence[int]) -> bool:
        self._simulator.seed = seeds[0]
        return True

    def rebuild(self, seeds: Sequence[int]) -> None:
        self._builder.build_anew(0, seeds[0])
        self._simulator, self._steps_since_build = self._open(), 0

    def take_faults(self) -> list[str]:
        return self._faults.take()

    def close(self) -> None:
        self._builder.close(0)

    def _guarded(self, advance: Callable[[], Steps]) -> Steps:
        while True:
            try:
                return advance()
            except RunError:
                raise
            except Exception as error:
                cause = describe(error)
            finally:
                heartbeat.beat()
            self._faults.add(cause, self._steps_since_build)
            self._builder.rebuild(0, cause)
            self._simulator, self._steps_since_build = self._open(), 0
            advance = self._simulator.reset

    def _open(self) -> VectorSimulator:
        vector = self._builder.envs[0]
        if vector.size != self.size:
            raise UsageError(
                f"The factory made vectors of {self.size} and of {vector.size} streams. Make them all alike."
            )
        return VectorSimulator(vector, self.spec, self._builder.ignore)

"""Reads one dm_env environment as a batch of one stream."""

from typing import Any

import dm_env
import numpy as np

from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.envs.reading import StepsBuilder, masks_of, raw_step
from raybow.common.errors import UsageError
from raybow.common.specs.env_spec import EnvSpec


class SingleSimulator:
    """A `Simulator`."""

    size = 1

    def __init__(self, env: dm_env.Environment, spec: EnvSpec) -> None:
        self._env, self._actions, self._timed = env, spec.actions, bool(spec.elapsed)
        self._masks = masks_of(env, spec)
        self._steps = StepsBuilder(spec, 1)
        self.mask_format = self._steps.mask_format
        self._ended = True

    def reset(self) -> Steps:
        self._ended = True
        return self.step(np.zeros(1, int))

    def step(self, actions: np.ndarray) -> Steps:
        self._steps.clear()
        if self._ended:
            self._latest = self._env.reset()
            self._steps.write_reset(0, self._latest, self._masks)
            self._ended = False
        else:
            self._latest = self._env.step(self._actions.decode(actions[0]))
            self._ended = self._steps.write_step(0, self._latest, self._masks)
            if self._timed:
                self._steps.write_time(0, self._env)
        steps, problems = self._steps.finish()
        if problems:
            raise UsageError(problems[0])
        return steps

    def first_stream(self) -> tuple[Any, Any]:
        return raw_step(self._env, self._latest)

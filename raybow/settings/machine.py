"""The machine that a run is sized for, and what its networks cost there."""

import contextlib
import math
import os
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NamedTuple, Self

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.networks.architecture import natural_torso
from raybow.common.networks.packing import Packing
from raybow.common.utils.children import Child
from raybow.common.utils.cores import machine_cores
from raybow.common.utils.memory import machine_memory
from raybow.settings.plan import Plan

_MEASURING_SECONDS = 300.0
# By torso, the seconds of a core for a sample of an update, and for a stream in a call of the policy.
_TYPICAL = {"nature": (1.4e-3, 5e-4), "minatar": (6e-5, 2e-5), "mlp": (1.5e-5, 3e-6)}
_TYPICAL_ROW = 5e-6, 1e-6
_TYPICAL_CALL_SECONDS = 2e-4


class Costs(NamedTuple):
    """In seconds."""

    sample: float  # of an update, by the clock
    sample_processor: float  # the same, of all the cores that work on it
    local_step: float  # for one stream's action, in an actor
    central_step: float  # the same in the inference worker, in a batch of several actors' streams
    on_gpu: bool = False
    measured: bool = True

    @classmethod
    def typical(cls, plan: Plan) -> Self:
        """For the default networks, on one core of a recent processor."""
        sample, stream = max(_TYPICAL[natural_torso(entry)] for entry in plan.spec.inputs)
        rows = sum(plan.shrinkage.get(table.name, 0) for table in Packing(plan.architecture).tables)
        sample, stream = sample + rows * _TYPICAL_ROW[0], stream + rows * _TYPICAL_ROW[1]
        call = _TYPICAL_CALL_SECONDS / plan.config.actors.envs_per_actor
        return cls(sample, sample, stream + call, stream + call / 4, measured=False)


@dataclass(frozen=True)
class Machine:
    cores: int
    memory: int
    """The bytes that are free."""
    may_have_gpu: bool = False
    total_memory: float = math.inf

    @classmethod
    def here(cls) -> Self:
        driver = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))  # The second is under WSL.
        memory = machine_memory()
        return cls(machine_cores(), memory.available, driver, memory.total)

    def measure(self, plan: Plan, *, gpu: bool) -> Costs | None:
        """In a process of its own, which leaves nothing on the GPU.

        Gives `None` if that fails, as it does without a usable GPU. The workers then name any fault.
        """
        child, config = Child(_measure, quiet=True), plan.config.changed({"learner.gpu": gpu})
        try:
            child.pipe.send(
                Plan(config, EnvMaker(plan.maker.name), plan.architecture, shrinkage=plan.shrinkage)
            )
            with contextlib.suppress(EOFError, OSError):
                return child.pipe.recv() if child.pipe.poll(_MEASURING_SECONDS) else None
            return None
        finally:
            child.end()


def _measure(driver: Connection) -> None:
    from raybow.runtime.probe import costs_of

    driver.send(costs_of(driver.recv()))

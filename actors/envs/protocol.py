"""The one shape in which actors and the evaluator see environments."""

from typing import NamedTuple, Protocol

import numpy as np

from raybow.common.specs import EnvSpec, Observations


class Steps(NamedTuple):
    """One dm_env time step of each of N environments, in arrays that nothing else refers to."""

    step_type: np.ndarray  # int8 [N], values of dm_env.StepType
    reward: np.ndarray  # float32 [N], unclipped; 0 on FIRST
    discount: np.ndarray  # float32 [N]; 0 at a true end, and not at a time limit
    observation: Observations  # [N, *entry.shape], single frames


class BatchedEnv(Protocol):
    """N environments in lockstep.

    As in dm_env, the step after LAST ignores its action and gives FIRST. A FIRST that follows no LAST
    means that the episode broke off: the environment failed and was rebuilt.
    """

    spec: EnvSpec
    size: int

    def reset(self) -> Steps: ...

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Steps:
        """Plays actions by their numbers. Rows where `active` is false may be skipped, and mean nothing."""

    def take_faults(self) -> list[str]:
        """The errors that environments were rebuilt for since the last call, worded for the user."""

    def close(self) -> None: ...

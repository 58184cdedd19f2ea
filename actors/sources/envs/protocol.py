"""The one shape in which actors and the evaluator see environments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from dm_env import StepType

from raybow.common.measures import EpisodeInfo
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.env_spec import MASK, EnvSpec, Observations

FIRST, MID, LAST = int(StepType.FIRST), int(StepType.MID), int(StepType.LAST)


class Steps(NamedTuple):
    """One dm_env time step of each of N streams, in arrays that nothing else refers to.

    As in dm_env, the step after LAST ignores its action and gives FIRST. But some simulators start the next
    episode in the very step that ends one. Then `final` holds the last observations of the rows that are
    LAST, `observation` shows their new episodes already, and no FIRST follows.
    """

    step_type: np.ndarray  # int8 [N], values of dm_env.StepType
    reward: np.ndarray  # float32 [N], unclipped; on FIRST, it counts only in the return
    discount: np.ndarray  # float32 [N]; 0 at a true end, and not at a time limit
    observation: Observations  # [N, *entry.shape], single frames
    final: Observations | None = None  # [rows that are LAST, *entry.shape]
    elapsed: np.ndarray | None = None  # float32 [N], if the spec has such times; NaN where there was none

    @property
    def known(self) -> np.ndarray | bool:
        """False where a time limit came and nothing says how long the step took, or where it led."""
        return True if self.elapsed is None else ~(np.isnan(self.elapsed) & self.ended & (self.discount > 0))

    @property
    def moved(self) -> np.ndarray:
        """The rows whose action was played."""
        return self.step_type != FIRST

    @property
    def ended(self) -> np.ndarray:
        return self.step_type == LAST

    @property
    def first(self) -> np.ndarray:
        """The rows whose `observation` starts an episode."""
        return self.step_type == FIRST if self.final is None else self.step_type != MID

    def legal(self, masks: MaskFormat) -> np.ndarray:
        """bool `[N, masks.size]`. Without a mask, all actions are."""
        shape = len(self.reward), masks.size
        return self.observation[MASK].reshape(shape) if MASK in self.observation else np.ones(shape, bool)


class View(NamedTuple):
    """A stream's present step as its simulator gave it, for a user's rule."""

    observation: Any
    mask: Any
    info: Any


class Simulator(Protocol):
    """What one call of a factory made, as a batch of its streams. Its faults are raised as they come."""

    size: int
    mask_format: MaskFormat
    """The format with which its masks are read."""

    def reset(self) -> Steps: ...

    def step(self, actions: np.ndarray) -> Steps: ...

    def first_stream(self) -> tuple[Any, Any]:
        """Its latest observation and info, as the simulator gave them."""


class BatchedEnv(Protocol):
    """N streams in lockstep.

    A FIRST that follows no LAST means that the episode broke off: the simulator failed and was rebuilt.
    """

    spec: EnvSpec
    size: int

    def reset(self) -> Steps: ...

    def step(
        self, actions: np.ndarray, active: np.ndarray | None = None, exact: Mapping[int, Any] = {}
    ) -> Steps:
        """Plays `actions`, given as indices. `exact[row]` overrides a row with a continuous value.

        Rows that are not `active` may be skipped, and mean nothing.
        """

    def view(self, row: int) -> View: ...

    def episode_infos(self, rows: np.ndarray) -> list[EpisodeInfo]:
        """One for each marked row: of its episode so far, or of the one that just ended or broke off."""

    def reseed(self, seeds: Sequence[int]) -> bool:
        """For the next `reset`. Returns whether the simulators can be seeded without being made anew."""

    def rebuild(self, seeds: Sequence[int]) -> None: ...

    def take_faults(self) -> list[str]:
        """The errors that environments were rebuilt for since the last call, worded for the user."""

    def close(self) -> None: ...

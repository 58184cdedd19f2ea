"""Makes the simulators of one batch, and makes them again after a fault."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from raybow.actors.sources.envs.faults import close_quietly, closed_on_error, describe
from raybow.actors.sources.envs.reading import read_spec
from raybow.common.errors import RunError, UsageError
from raybow.common.specs.action_masks import NO_ENTRY
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils import heartbeat

REBUILD_SECONDS = 30.0
_BUILD_ATTEMPTS = 3

_log = logging.getLogger(__name__)


class Builder:
    """Owns `envs`. Each row may be worked on from a thread of its own."""

    def __init__(
        self,
        make: Callable[[int, int], Any],
        seeds: Sequence[int],
        ignore: Collection[str] = (),
        rebuild_seconds: float = REBUILD_SECONDS,
    ) -> None:
        """`make` takes a seed and a row."""
        self.envs: list[Any] = [None] * len(seeds)
        self._make, self.ignore = make, ignore
        self._seeds = [int(seed) for seed in seeds]
        self._rebuild_seconds = rebuild_seconds
        self._rebuilds = [0] * len(seeds)
        self._declared: dict[str, EnvSpec] = {}

    def build(self, row: int) -> None:
        # Where the first environment fails, the cause is the recipe. Where another does, it may be chance.
        for attempts_left in reversed(range(_BUILD_ATTEMPTS if row else 1)):
            try:
                self.envs[row] = self._make(self._seed(row), row)
                break
            except UsageError as error:
                if row == 0:
                    raise
                if not attempts_left:
                    raise UsageError(
                        f"{error}\nThis was environment {row + 1} of {len(self.envs)} in one process. "
                        "If each needs a port or a folder of its own, let the factory take `env_index`. "
                        "If the simulator allows fewer, lower actors.envs_per_actor."
                    ) from None
                self._rebuilds[row] += 1
            finally:
                heartbeat.beat()
        self._require_same_spec(self.envs[row])

    def rebuild(self, row: int, cause: str) -> None:
        close_quietly(self.envs[row])
        self.envs[row] = None
        # Once per rebuild and not per attempt, so that the episodes do not depend on how long it took.
        self._rebuilds[row] += 1
        deadline, pause = time.monotonic() + self._rebuild_seconds, 0.05
        while self.envs[row] is None:
            heartbeat.beat()
            try:
                env = self._make(self._seed(row), row)
                with closed_on_error(env):
                    self._require_same_spec(env)
                self.envs[row] = env
            except Exception as error:
                if (left := deadline - time.monotonic()) <= 0:
                    raise RunError(
                        f"The environment failed and could not be rebuilt in {self._rebuild_seconds:g} s. "
                        f"The first error:\n{cause}\nThe last attempt to rebuild it:\n{describe(error)}"
                    ) from None
                time.sleep(min(pause, left))
                pause = min(2 * pause, 2.0)
        heartbeat.beat()

    def build_anew(self, row: int, seed: int) -> None:
        self.close(row)
        self._seeds[row], self._rebuilds[row] = seed, 0
        self.build(row)

    def close(self, row: int) -> None:
        env, self.envs[row] = self.envs[row], None
        try:
            if env is not None:
                env.close()
        except Exception as error:
            _log.warning("Closing an environment failed:\n%s", describe(error))
        heartbeat.beat()

    def _seed(self, row: int) -> int:
        """With its old seed, an environment would replay the episodes that led to its fault."""
        if not self._rebuilds[row]:
            return self._seeds[row]
        return int(np.random.SeedSequence([self._seeds[row], self._rebuilds[row]]).generate_state(1)[0] >> 1)

    def _require_same_spec(self, env: Any) -> None:
        spec = read_spec(env, self.ignore, NO_ENTRY)
        if spec != (first := self._declared.setdefault("first", spec)):  # One step, for threads' sake.
            raise UsageError(
                "Two instances of the environment have different specs. Make them independent of the seed:\n"
                f"{first}\n{spec}"
            )

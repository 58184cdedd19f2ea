"""Makes the environments that `raybow serve` offers."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import dm_env

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.reading import masks_of
from raybow.common.specs.env_spec import EnvSpec


class ServedEnvs:
    """A factory for `start_server`. Each live environment has the lowest `env_index` that was free."""

    def __init__(self, maker: EnvMaker, spec: EnvSpec) -> None:
        self._maker, self._spec = maker, spec
        self._taken: set[int] = set()
        self._lock = threading.Lock()

    def __call__(self, seed: int, settings: Mapping[str, Any]) -> dm_env.Environment:
        maker = dataclasses.replace(self._maker, kwargs={**self._maker.kwargs, **settings})
        with self._lock:
            index = next(index for index in itertools.count() if index not in self._taken)
            self._taken.add(index)
        try:
            return _Served(
                maker.make_single(seed, index, "served"), self._spec, lambda: self._taken.discard(index)
            )
        except BaseException:
            self._taken.discard(index)
            raise


class _Served:
    """An environment with `action_masks` if it gives masks in any way."""

    def __init__(self, env: dm_env.Environment, spec: EnvSpec, release: Callable[[], None]) -> None:
        self._wrapped, self._release = env, release
        if masks := masks_of(env, spec):
            self.action_masks = masks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def close(self) -> None:
        try:
            self._wrapped.close()
        finally:
            self._release()

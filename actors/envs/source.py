"""Turns any form of ENV into a dm_env environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dm_env

from raybow.actors.envs import catalogs
from raybow.actors.envs.atari import AtariEnv
from raybow.actors.envs.factory import call_factory, refuse_seed
from raybow.common.errors import UsageError
from raybow.common.user_code import load_module, load_object

_RPC = "rpc://"
_BSUITE = "bsuite:"


@dataclass(frozen=True)
class EnvSource:
    """The recipe for an environment. It crosses processes; environments never do."""

    id: str | Callable[..., Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What messages call the environment."""
        return self.id if isinstance(self.id, str) else getattr(self.id, "__name__", repr(self.id))

    @property
    def is_atari(self) -> bool:
        return isinstance(self.id, str) and self.id.removeprefix("ale_py:").startswith("ALE/")

    @property
    def is_remote(self) -> bool:
        return isinstance(self.id, str) and self.id.startswith(_RPC)

    def make(self, seed: int, if_taken: Mapping[str, Any] | None = None) -> dm_env.Environment:
        """Builds one environment, or raises `UsageError`. `if_taken` goes to a factory that takes it."""
        # Many simulators keep their seed in a signed 32-bit integer.
        seed = int(seed) % 2**31
        if not isinstance(self.id, str):
            return call_factory(self.id, self.name, self.kwargs, seed, if_taken)
        if self.is_remote:
            from raybow.actors.rpc.client import connect

            refuse_seed(self.kwargs)
            return connect(self.id.removeprefix(_RPC), seed, **self.kwargs)
        if self.is_atari:
            return AtariEnv(self.id, self.kwargs, seed)
        if self.id.startswith(_BSUITE):
            return catalogs.make_bsuite(self.id.removeprefix(_BSUITE), self.kwargs, seed)
        if self.id.endswith(".py"):
            raise UsageError(f"Say which class or function makes the environment, as in {self.id}:make.")
        module, _, name = self.id.rpartition(":")
        if module and "-" not in name:
            return call_factory(load_object(self.id), self.id, self.kwargs, seed, if_taken)
        if module:
            load_module(module)
        return catalogs.make_gymnasium(name, self.kwargs, seed, if_taken)

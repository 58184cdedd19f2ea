"""Atari games with the standard preprocessing, on ale-py's native vector environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from raybow.actors.sources.envs.catalogs import find_gymnasium
from raybow.actors.sources.envs.extras import import_ale
from raybow.actors.sources.envs.factory import check_names
from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps, View
from raybow.common.errors import UsageError
from raybow.common.measures import EpisodeInfo
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils import heartbeat

# What `env.kwargs` may change. ale-py's own defaults differ in sticky actions, no-ops, fire and clipping.
OPTIONS: dict[str, Any] = {
    "img_height": 84,
    "img_width": 84,
    "grayscale": True,
    "frameskip": 4,
    "maxpool": True,
    "repeat_action_probability": 0.25,
    "full_action_space": False,
    "noop_max": 0,
    "use_fire_reset": False,
    "episodic_life": False,
    "life_loss_info": False,
    "reward_clipping": False,
    "max_num_frames_per_episode": 108_000,
    "num_threads": 1,
}
# What `AtariBatch` relies on. NextStep is dm_env's order: the final observation, then a step that resets.
_FIXED: dict[str, Any] = {
    "stack_num": 1,
    "autoreset_mode": "NextStep",
    "batch_size": 0,
    "continuous": False,
    "thread_affinity_offset": -1,
    # At its own time limit ale-py returns a stale frame, so `AtariBatch` applies the limit.
    "max_num_frames_per_episode": 2**31 - 1,
    # ale-py would start a new game at a lost life.
    "episodic_life": False,
    "life_loss_info": False,
}
LIFE_OPTIONS = ("episodic_life", "life_loss_info")


class AtariBatch:
    """A `BatchedEnv` of one game. It steps all rows, active or not.

    With `episodic_life`, a lost life has a discount of 0. So no return is learnt across it, while the game
    goes on and is scored whole.
    """

    def __init__(self, env_id: str, kwargs: Mapping[str, Any], seeds: Sequence[int]) -> None:
        ale_py = import_ale()
        game = find_gymnasium(env_id.removeprefix("ale_py:")).kwargs["game"]
        _check_options(env_id, kwargs)
        self.size = len(seeds)
        self._games = ale_py.AtariVectorEnv(game, self.size, **{**OPTIONS, **kwargs, **_FIXED})
        self._seeds: np.ndarray | None
        self.reseed(seeds)
        self._max_frames = {**OPTIONS, **kwargs}["max_num_frames_per_episode"]
        self._ended = self._cut = np.zeros(self.size, bool)
        self._by_lives = any(kwargs.get(option) for option in LIFE_OPTIONS)
        self._lives = np.zeros(self.size, int)
        frame_shape = self._games.single_observation_space.shape[1:]
        self.observation_spec = specs.BoundedArray(frame_shape, np.uint8, 0, 255, "observation")
        self.action_spec = specs.DiscreteArray(int(self._games.single_action_space.n), np.int32, "action")
        self.spec = EnvSpec.from_dm_env(self.observation_spec, self.action_spec)

    def reset(self) -> Steps:
        frames, info = self._games.reset(seed=self._seeds)
        self._seeds, self._frames, self._lives = None, frames, np.array(info["lives"])
        self._ended = self._cut = np.zeros(self.size, bool)
        return Steps(
            np.full(self.size, FIRST, np.int8),
            np.zeros(self.size, np.float32),
            np.ones(self.size, np.float32),
            {"observation": frames[:, 0]},
        )

    def step(
        self, actions: np.ndarray, active: np.ndarray | None = None, exact: Mapping[int, Any] = {}
    ) -> Steps:
        if self._seeds is not None:
            return self.reset()
        first = self._ended
        ignored = first if active is None else first | ~active
        played = np.where(ignored, 0, actions).astype(np.int32)
        frames, rewards, terminated, _, info = self._games.step(played)
        heartbeat.beat()
        if self._cut.any():
            fresh, fresh_info = self._games.reset(options={"reset_mask": self._cut})
            frames[self._cut], info["lives"][self._cut] = fresh[self._cut], fresh_info["lives"][self._cut]
        self._cut = (info["episode_frame_number"] >= self._max_frames) & ~terminated & ~first
        self._ended = self._cut | (terminated & ~first)
        self._frames = frames
        life_lost, self._lives = self._by_lives & (info["lives"] < self._lives), np.array(info["lives"])
        return Steps(
            np.where(first, FIRST, np.where(self._ended, LAST, MID)).astype(np.int8),
            np.where(first, 0, rewards).astype(np.float32),
            (first | ~(terminated | life_lost)).astype(np.float32),
            {"observation": frames[:, 0]},
        )

    def view(self, row: int) -> View:
        return View(self._frames[row, 0], None, {"lives": int(self._lives[row])})

    def episode_infos(self, rows: np.ndarray) -> list[EpisodeInfo]:
        return [EpisodeInfo()] * int(rows.sum())

    def reseed(self, seeds: Sequence[int]) -> bool:
        self._seeds = np.array([int(seed) % 2**31 for seed in seeds])
        return True

    def rebuild(self, seeds: Sequence[int]) -> None:
        """A seeded reset loads the game anew."""
        self.reseed(seeds)

    def take_faults(self) -> list[str]:
        return []

    def close(self) -> None:
        # The emulators and their threads end with the last reference to them.
        self._games = None


class AtariEnv(dm_env.Environment):
    """One game as a dm_env environment: a view of a batch of one."""

    def __init__(self, env_id: str, kwargs: Mapping[str, Any], seed: int) -> None:
        self._batch = AtariBatch(env_id, kwargs, [seed])

    def reset(self) -> dm_env.TimeStep:
        return dm_env.restart(self._batch.reset().observation["observation"][0])

    def step(self, action: Any) -> dm_env.TimeStep:
        steps = self._batch.step(np.array([action]))
        step_type, frame = dm_env.StepType(steps.step_type[0]), steps.observation["observation"][0]
        if step_type.first():
            return dm_env.restart(frame)
        return dm_env.TimeStep(step_type, float(steps.reward[0]), float(steps.discount[0]), frame)

    def observation_spec(self) -> specs.BoundedArray:
        return self._batch.observation_spec

    def action_spec(self) -> specs.DiscreteArray:
        return self._batch.action_spec

    def close(self) -> None:
        self._batch.close()


def _check_options(env_id: str, kwargs: Mapping[str, Any]) -> None:
    """The emulator is native code, which a bad number may crash."""
    check_names(kwargs, OPTIONS, env_id)
    for key, value in kwargs.items():
        if isinstance(OPTIONS[key], bool):
            fits, wanted = isinstance(value, bool), "true or false"
        elif isinstance(OPTIONS[key], int):
            least = min(OPTIONS[key], 1)
            fits, wanted = type(value) is int and least <= value < 2**31, f"a whole number from {least}"
        else:
            fits, wanted = type(value) in (int, float) and 0 <= value <= 1, "a number from 0 to 1"
        if not fits:
            raise UsageError(f"env.kwargs has {key}={value!r}, but {env_id} needs {wanted}.")

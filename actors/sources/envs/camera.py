"""A batch of one environment that can also draw itself, with no screen."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import dm_env
import numpy as np

from raybow.actors.sources.envs.atari import AtariEnv
from raybow.actors.sources.envs.batch import EnvList
from raybow.actors.sources.envs.builder import Builder
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.faults import closed_on_error, describe
from raybow.actors.sources.envs.wrappers import is_a
from raybow.common.errors import UsageError
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils.extras import import_extra

_ATARI_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False}
_ATARI_FRAMES_PER_SECOND = 60


class AtariInColour(AtariEnv):
    """The agent's frames are small and grey, so a twin with the same seed plays along in colour."""

    def __init__(self, env_id: str, kwargs: Mapping[str, Any], seed: int) -> None:
        super().__init__(env_id, kwargs, seed)
        self._twin = AtariEnv(env_id, {**kwargs, **_ATARI_SCREEN}, seed)

    def reset(self) -> dm_env.TimeStep:
        self.twins_step = self._twin.reset()
        return super().reset()

    def step(self, action: Any) -> dm_env.TimeStep:
        self.twins_step = self._twin.step(action)
        return super().step(action)

    def render(self) -> np.ndarray:
        return self.twins_step.observation


class Camera:
    def __init__(self, maker: EnvMaker, spec: EnvSpec, seed: int) -> None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        self._name, self.steps_per_second = maker.name, 15.0
        if maker.is_atari:
            self.steps_per_second = _ATARI_FRAMES_PER_SECOND / maker.kwargs.get("frameskip", 4)

        def make(seed: int, row: int) -> dm_env.Environment:
            if maker.is_atari:
                return AtariInColour(maker.name, maker.kwargs, seed)
            return maker.make_single(seed, row, "filmed", render_mode="rgb_array")

        self.envs = EnvList(Builder(make, [seed], maker.ignore), spec, concurrent=False)
        self._env = self.envs.members[0]
        with closed_on_error(self.envs):
            self._render = self._renderer()

    @property
    def has_stepped(self) -> bool:
        """A game that only shows another seat its turn looks as it did."""
        return not is_a(self._env, "SeatedGame") or self._env.turn.paid is not None

    def picture(self) -> np.ndarray:
        """uint8 `[height, width, 3]`."""
        try:
            drawn = np.asarray(self._render())
        except Exception as error:
            raise self._cannot(f"render() raised:\n{describe(error)}\n") from None
        drawn = np.stack([drawn] * 3, axis=-1) if drawn.ndim == 2 else drawn
        if drawn.ndim != 3 or drawn.shape[2] not in (3, 4) or drawn.dtype.kind not in "uif":
            raise self._cannot("render() returned no image. ")
        return (drawn * 255 if drawn.dtype.kind == "f" else drawn)[..., :3].clip(0, 255).astype(np.uint8)

    def _renderer(self) -> Callable[[], Any]:
        if not is_a(self._env, "GymnasiumEnv", "SeatedGame"):
            if not callable(render := getattr(self._env, "render", None)):
                raise self._cannot("it has no render(). ")
            return render
        env = self._env.env
        if "rgb_array" not in getattr(env, "metadata", {}).get("render_modes", ()):
            raise self._cannot('its metadata["render_modes"] has no "rgb_array". ')
        core = getattr(env, "unwrapped", env)
        if type(core).__module__.startswith("gymnasium.envs."):
            import_extra("pygame", "video")
        core.render_mode = "rgb_array"  # A factory need not have offered to set it.
        self.steps_per_second = env.metadata.get("render_fps") or self.steps_per_second
        return env.render

    def _cannot(self, cause: str) -> UsageError:
        return UsageError(
            f"{self._name} cannot be filmed: {cause}Give it a render() that returns an RGB array, "
            "or leave out --video."
        )

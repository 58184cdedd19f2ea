"""One environment that can also draw itself, with no screen."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dm_env
import numpy as np

from raybow.actors.sources.envs.faults import close_quietly, closed_on_error, describe
from raybow.actors.sources.envs.reading import any_masks
from raybow.actors.sources.envs.source import EnvSource
from raybow.actors.sources.envs.wrappers import is_a
from raybow.common.errors import UsageError
from raybow.common.utils.extras import import_extra

_ATARI_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False}
_ATARI_FRAMES_PER_SECOND = 60


class Camera:
    def __init__(self, source: EnvSource, seed: int) -> None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        self._name = source.name
        self.steps_per_second = 15.0
        # The agent's Atari frames are small and grey, so a twin with the same seed plays along in colour.
        self._twin: dm_env.Environment | None = None
        self._twins_step: Any = None
        if source.is_atari:
            self.env: Any = source.make(seed)
            self._twin = replace(source, kwargs={**source.kwargs, **_ATARI_SCREEN}).make(seed)
            self.steps_per_second = _ATARI_FRAMES_PER_SECOND / source.kwargs.get("frameskip", 4)
            self._render: Callable[[], Any] = lambda: self._twins_step.observation
            return
        self.env = source.make_single(seed, 0, "filmed", render_mode="rgb_array")
        with closed_on_error(self):
            self._render = self._renderer()

    def reset(self) -> dm_env.TimeStep:
        self._twins_step = self._twin and self._twin.reset()
        return self.env.reset()

    def step(self, action: Any) -> dm_env.TimeStep:
        self._twins_step = self._twin and self._twin.step(action)
        return self.env.step(action)

    def action_masks(self) -> Any:
        masks = any_masks(self.env)
        return masks and masks()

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

    def close(self) -> None:
        for env in (self.env, self._twin):
            close_quietly(env)

    def _renderer(self) -> Callable[[], Any]:
        if not is_a(self.env, "GymnasiumEnv", "SeatedGame"):
            if not callable(render := getattr(self.env, "render", None)):
                raise self._cannot("it has no render(). ")
            return render
        env = self.env.env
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

"""Films one episode of a policy as MP4 or GIF."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from raybow.actors.sources.envs.camera import Camera
from raybow.actors.sources.envs.faults import closed_on_error, describe
from raybow.actors.sources.envs.source import EnvSource
from raybow.actors.sources.games.players import Player, PolicyPlayer
from raybow.common.errors import RaybowError, RunError, UsageError
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils.extras import import_extra
from raybow.results.output import replacing, require_file_place

if TYPE_CHECKING:
    from raybow.common.policy import Policy

_CODECS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "pal8")}
_SMALLEST_SIDE = 320


class Film:
    """Making one finds every reason why there can be no video, before any time is spent."""

    def __init__(self, source: EnvSource, seed: int, file: Path) -> None:
        if file.suffix.lower() not in _CODECS:
            raise UsageError(f"A video's name must end in .mp4 or .gif, unlike {file}.")
        require_file_place(file)
        self._av = import_extra("av", "video")
        self._file = file
        self._camera = Camera(source, seed)
        with closed_on_error(self._camera):
            self._first_step = self._camera.reset()
            self._first_picture = self._camera.picture()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._camera.close()

    def shoot(self, policy: "Policy", most_steps: int, spec: EnvSpec, opponents: Sequence[Player]) -> None:
        """In a game, the policy has the first seat against an opponent, or all seats."""
        from PIL import Image

        pictures = (
            self._game_pictures(PolicyPlayer(spec.seating(), policy), opponents, most_steps)
            if spec.game
            else self._pictures(policy, most_steps, spec.mask_apart)
        )
        codec, pixels = _CODECS[self._file.suffix.lower()]
        height, width, _ = self._first_picture.shape
        zoom = -(-_SMALLEST_SIDE // max(height, width))
        size = [side * zoom + side * zoom % 2 for side in (width, height)]  # H.264 needs even sides.
        rate = max(1, min(50, round(self._camera.steps_per_second)))  # Players slow down a faster GIF.
        with replacing(self._file) as partial, self._av.open(os.fspath(partial), "w") as container:
            stream = container.add_stream(codec, rate=rate)
            stream.width, stream.height, stream.pix_fmt = *size, pixels
            for number, picture in enumerate(itertools.chain([self._first_picture], pictures)):
                image = Image.fromarray(picture).resize((size[0], size[1]), Image.Resampling.NEAREST)
                if pixels == "pal8":
                    indexed, palette = (
                        image.quantize(method=Image.Quantize.FASTOCTREE),
                        np.zeros((256, 4), "B"),
                    )
                    colours = np.reshape(indexed.getpalette() or [], (-1, 3))
                    palette[:, 0], palette[: len(colours), 1:] = 255, colours
                    frame = self._av.VideoFrame.from_ndarray((np.asarray(indexed), palette), format="pal8")
                else:
                    frame = self._av.VideoFrame.from_image(image)
                frame.pts = number
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    def _pictures(self, policy: "Policy", most_steps: int, masked: bool) -> Iterator[np.ndarray]:
        step = self._first_step
        for _ in range(most_steps):
            with _users_fault():
                mask = self._camera.action_masks() if masked else None
            action = policy.act(step.observation, mask)
            with _users_fault():
                step = self._camera.step(action)
            yield self._camera.picture()
            if step.last():
                return

    def _game_pictures(
        self, policy: Player, opponents: Sequence[Player], most_steps: int
    ) -> Iterator[np.ndarray]:
        game = self._camera.env
        for opponent in opponents:
            opponent.reset()
        while most_steps and not game.turn.last:
            if not (turn := game.turn).leaving:
                game.play_instead((opponents[0] if opponents and turn.seat else policy).act(turn))
                most_steps -= 1
            with _users_fault():
                game.step(None)
            if game.turn.paid is not None:
                yield self._camera.picture()


@contextlib.contextmanager
def _users_fault() -> Iterator[None]:
    try:
        yield
    except RaybowError:
        raise
    except Exception as error:
        raise RunError(f"The environment failed while it was filmed:\n{describe(error)}") from None

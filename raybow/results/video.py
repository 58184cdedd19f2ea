"""Films one episode of a policy as MP4 or GIF."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raybow.actors.sources.envs.camera import Camera
from raybow.common.errors import RunError, UsageError
from raybow.common.utils.extras import import_extra
from raybow.results.output import replacing, require_file_place

_CODECS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "pal8")}
_SMALLEST_SIDE = 320


class Film:
    def __init__(self, file: Path) -> None:
        """Refuses a file that cannot be written, before any time is spent."""
        if file.suffix.lower() not in _CODECS:
            raise UsageError(f"A video's name must end in .mp4 or .gif, unlike {file}.")
        require_file_place(file)
        self._av, self._file = import_extra("av", "video"), file

    def shoot(self, camera: Camera, playing: Iterator[None]) -> None:
        """`playing` yields after the reset of the camera's environment, and after each of its steps."""
        from PIL import Image

        pictures = _pictures(camera, playing)
        first_picture = next(pictures)
        codec, pixels = _CODECS[self._file.suffix.lower()]
        height, width, _ = first_picture.shape
        zoom = -(-_SMALLEST_SIDE // max(height, width))
        size = [side * zoom + side * zoom % 2 for side in (width, height)]  # H.264 needs even sides.
        rate = max(1, min(50, round(camera.steps_per_second)))  # Players slow down a faster GIF.
        with replacing(self._file) as partial, self._av.open(os.fspath(partial), "w") as container:
            stream = container.add_stream(codec, rate=rate)
            stream.width, stream.height, stream.pix_fmt = *size, pixels
            for number, picture in enumerate(itertools.chain([first_picture], pictures)):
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


def _pictures(camera: Camera, playing: Iterator[None]) -> Iterator[np.ndarray]:
    for step, _ in enumerate(playing):
        for fault in camera.envs.take_faults():
            raise RunError(f"The environment failed while it was filmed:\n{fault}")
        if camera.has_stepped or not step:
            yield camera.picture()

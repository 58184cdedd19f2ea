"""The shape of a network as plain data, and how it follows from an environment's specs."""

import math
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from raybow.common.config import BUILT_IN_TORSOS, Config
from raybow.common.errors import UsageError
from raybow.common.specs.env_spec import Entry, EnvSpec

_SMALLEST_SIDE = {"minatar": 3, "nature": 36, "impala": 3, "btr": 3}
_LARGEST_SIDE = 128
_SMALLEST_GREY_IMAGE = 16
_MOST_CATEGORIES_OF_A_SCALAR = 10_000
_MOST_CATEGORIES_OF_AN_ELEMENT = 32


class Image(NamedTuple):
    """Which axes of an entry are its height and width. All others are channels."""

    axes: tuple[int, int]
    pooling: tuple[int, int]
    size: tuple[int, int]  # after pooling


def as_image(entry: Entry) -> Image | None:
    shape = () if entry.in_set else entry.shape
    if len(shape) == 2 and min(shape) >= _SMALLEST_GREY_IMAGE:
        first = 0
    elif len(shape) in (3, 4):
        a, b, c = shape[-3:]
        channels_first = a != b and (b == c or a < c)
        first = len(shape) - 3 + channels_first
    else:
        return None
    height, width = shape[first : first + 2]
    if min(height, width) < _SMALLEST_SIDE["minatar"]:
        return None
    down, across = math.ceil(height / _LARGEST_SIDE), math.ceil(width / _LARGEST_SIDE)
    return Image((first, first + 1), (down, across), (height // down, width // across))


def categories_of(entry: Entry) -> int:
    """How many values an integer entry has, if they are few enough for a one-hot code. Otherwise 0."""
    if entry.bounds is None or entry.is_float:
        return 0
    count = entry.bounds[1] - entry.bounds[0] + 1
    few = entry.size == 1 or count <= _MOST_CATEGORIES_OF_AN_ELEMENT
    return count if few and count * entry.size <= _MOST_CATEGORIES_OF_A_SCALAR else 0


def natural_torso(entry: Entry) -> str:
    image = as_image(entry)
    if image is None:
        return "mlp"
    return "nature" if min(image.size) >= _SMALLEST_SIDE["nature"] else "minatar"


class Architecture(BaseModel):
    """All that is needed to build a network again."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    spec: EnvSpec
    frame_stack: int
    torso: str
    hidden: tuple[int, ...]
    layer_norm: bool
    head: str
    atoms: int  # 1 for the scalar head
    dueling: bool
    noisy: bool
    noisy_hidden: bool
    noise_scale: float
    revision: int
    memory: int = 0
    row_layers: tuple[int, ...] = ()
    episode_steps: int | None = None
    pooled_features: bool = False
    shortcut: bool = False
    centre_channel: int | None = None
    keras_torso: dict[str, Any] | None = None
    """A user's torso as Keras describes it, so that a stored policy loads without the user's file."""

    @classmethod
    def of(cls, config: Config, spec: EnvSpec) -> Self:
        agent, network = config.agent, config.network
        if network.torso in _SMALLEST_SIDE:
            _require_images(spec, network.torso)
        architecture = cls(
            spec=spec,
            frame_stack=config.env.frame_stack,
            torso=network.torso,
            hidden=network.hidden,
            layer_norm=network.layer_norm,
            pooled_features=network.pooled_features,
            shortcut=network.shortcut,
            centre_channel=network.centre_channel,
            head=agent.head,
            atoms=1 if agent.head == "scalar" else agent.atoms,
            dueling=agent.dueling,
            noisy=agent.noisy,
            noisy_hidden=agent.noisy_hidden,
            noise_scale=agent.noise_scale,
            revision=network.revision,
            memory=network.memory,
            row_layers=network.row_layers if spec.sets else (),
            episode_steps=agent.episode_steps,
        )
        if network.centre_channel is not None and not architecture.custom_torso:
            _require_channel(architecture, network.centre_channel)
        return architecture

    @property
    def custom_torso(self) -> bool:
        return self.torso not in BUILT_IN_TORSOS

    @property
    def remembers(self) -> bool:
        """Whether an action depends on earlier observations too."""
        return bool(self.memory) or self.frame_stack > 1

    @property
    def state_size(self) -> int:
        """The size of a policy's state: the recurrent core's, plus the previous action's indices."""
        return self.memory and self.memory + math.prod(self.spec.actions.shape)

    def torso_of(self, entry: Entry) -> str:
        """The built-in encoder that suits an entry. A user's torso gets the entry prepared as for it."""
        natural = natural_torso(entry)
        return natural if natural == "mlp" or self.torso == "auto" or self.custom_torso else self.torso

    def has_shortcut(self, entry: Entry) -> bool:
        return self.shortcut and self.torso_of(entry) == "minatar" and not self.custom_torso

    @property
    def large_convolutions(self) -> bool:
        return any(self.torso_of(entry) in ("nature", "impala", "btr") for entry in self.spec.inputs)


def _require_channel(architecture: Architecture, channel: int) -> None:
    counts = [
        entry.size // math.prod(entry.shape[axis] for axis in image.axes)
        for entry in architecture.spec.inputs
        if architecture.torso_of(entry) == "minatar" and (image := as_image(entry))
    ]
    if channel >= min(counts, default=0):
        found = f"a grid has only {min(counts)} channel(s)" if counts else "no entry has the minatar torso"
        raise UsageError(
            f"network.centre_channel is {channel}, but {found}. Channels count from 0, and null turns it off."
        )


def _require_images(spec: EnvSpec, torso: str) -> None:
    side = _SMALLEST_SIDE[torso]
    images = [image for entry in spec.inputs if (image := as_image(entry))]
    if not images or any(min(image.size) < side for image in images):
        shapes = ", ".join(f"{entry.name} {entry.shape}" for entry in spec.inputs)
        raise UsageError(
            f"network.torso is {torso!r}, which needs images of {side}x{side} or more, but the observation "
            f"is: {shapes}. Set network.torso=auto."
        )

"""Torsos: from the prepared entries of an observation to one vector of features."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from raybow.common.errors import UsageError, user_traceback
from raybow.common.networks.architecture import Architecture
from raybow.common.networks.layers import Convolution, PatchConvolution, centred
from raybow.common.networks.residual import AdaptivePooling, NormedStage, ResidualStage
from raybow.common.specs.env_spec import Entry
from raybow.common.utils import seeding
from raybow.common.utils.user_code import load_object

Shapes = dict[str, tuple[int, ...]]

# Filters, side and stride, as in Young and Tian (2019) and Mnih et al. (2015).
_CONVOLUTIONS: dict[str, list[tuple[Any, ...]]] = {
    "mlp": [],
    "minatar": [(PatchConvolution, 16, 3, 1)],
    "nature": [(Convolution, 32, 8, 4), (Convolution, 64, 4, 2), (Convolution, 64, 3, 1)],
    "impala": [(ResidualStage, 16, False), (ResidualStage, 32, False), (ResidualStage, 32, True)],
    # Clark et al. (2025): twice as wide, under spectral normalisation, and pooled to 6 x 6.
    "btr": [
        (NormedStage, 32, False),
        (NormedStage, 64, False),
        (NormedStage, 64, True),
        (AdaptivePooling, 6),
    ],
}
_SMALLEST_UNPADDED_BOARD = 8
# These few features stand beside a thousand others. With a gain, the dense layer heeds them in good time.
_POOLED_GAIN, _PLACE_GAIN = 8.0, 2.0


class Torso(Protocol):
    dtype: str  # of its inputs
    features: int
    shortcut: int  # So many of its last features are for the last dense layer too.
    variables: dict[str, tf.Variable]

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor: ...


class _Encoder:
    """The built-in layers for one entry."""

    def __init__(
        self, architecture: Architecture, entry: Entry, shape: tuple[int, ...], rng: np.random.Generator
    ) -> None:
        name = architecture.torso_of(entry)
        self._pooled = architecture.pooled_features and name == "minatar"
        self._centre = None
        self.features = 0
        if architecture.centre_channel is not None and name == "minatar":
            older_frames = shape[-1] - shape[-1] // architecture.frame_stack
            self._centre = older_frames + architecture.centre_channel
            self.features += shape[0] + shape[1]
        self.shortcut = math.prod(shape) * architecture.has_shortcut(entry)
        """How many cells go past the convolutions."""
        self.layers = []
        for kind, *sizes in _CONVOLUTIONS[name]:
            if issubclass(kind, Convolution) and architecture.revision > 1:
                sizes.append(tuple(_padding(kind, length, *sizes[1:3]) for length in shape[:2]))
            self.layers.append(kind(rng, shape, *sizes))
            shape = self.layers[-1].shape
        self._size = math.prod(shape)
        self.features += self._size + self._pooled * shape[-1]

    def __call__(self, x: tf.Tensor) -> list[tf.Tensor]:
        extras = []
        if self._centre is not None:
            x, place = centred(x, self._centre)
            extras.append(_PLACE_GAIN * place)
        for layer in self.layers:
            x = layer(x)
        if self._pooled:
            extras.append(_POOLED_GAIN * tf.reduce_max(x, axis=[1, 2]))
        return [tf.reshape(x, [-1, self._size]), *extras]


def _padding(kind: type, length: int, side: int, stride: int) -> tuple[int, int]:
    """A small board keeps its size. An image gets what the last window needs to reach its edge."""
    if kind is PatchConvolution and length < _SMALLEST_UNPADDED_BOARD:
        return side // 2, side // 2
    return 0, -(length - side) % stride


class BuiltInTorso:
    """One encoder per entry, side by side."""

    def __init__(
        self,
        architecture: Architecture,
        entries: Sequence[Entry],
        shapes: Shapes,
        rng: np.random.Generator,
        dtype: str,
    ) -> None:
        self.dtype = dtype
        self._encoders = {
            entry.name: _Encoder(architecture, entry, shapes[entry.name], rng) for entry in entries
        }
        self.shortcut = sum(encoder.shortcut for encoder in self._encoders.values())
        self.features = self.shortcut + sum(encoder.features for encoder in self._encoders.values())
        self.variables = {
            f"{entry}/{depth}/{name}": variable
            for entry, encoder in self._encoders.items()
            for depth, layer in enumerate(encoder.layers)
            for name, variable in layer.variables.items()
        }

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        codes = [code for name, encode in self._encoders.items() for code in encode(inputs[name])]
        codes += [
            tf.reshape(inputs[name], [-1, e.shortcut]) for name, e in self._encoders.items() if e.shortcut
        ]
        return tf.concat([tf.cast(code, self.dtype) for code in codes], axis=1)


class KerasTorso:
    """A user's Keras layer or model. It gets a lone entry as a tensor, and several as a dict by name."""

    dtype, shortcut = "float32", 0

    def __init__(self, architecture: Architecture, shapes: Shapes, rng: np.random.Generator) -> None:
        import keras

        # Keras draws from the global generators, which a simulator in this process may rely on.
        with seeding.global_generators_kept():
            keras.utils.set_random_seed(int(rng.integers(2**31)))
            self._build(architecture, shapes)

    def _build(self, architecture: Architecture, shapes: Shapes) -> None:
        import keras

        if architecture.keras_torso is None:
            self._layer = _call_factory(architecture.torso, _unwrap(shapes))
        else:
            self._layer = _rebuild(architecture.keras_torso, architecture.torso)
        if not isinstance(self._layer, keras.Layer):
            raise UsageError(
                f"network.torso {architecture.torso} gave a {type(self._layer).__name__}. "
                "It must return a Keras layer or model."
            )
        try:
            sample = self._layer(_unwrap({name: tf.zeros([1, *shape]) for name, shape in shapes.items()}))
            self.features = math.prod(sample.shape[1:])
        except Exception as error:
            raise UsageError(
                f"network.torso {architecture.torso} must turn a batch of {_unwrap(shapes)} into one tensor, "
                f"but it raised:\n{user_traceback(error)}"
            ) from None
        self.variables = {str(index): weight.value for index, weight in enumerate(self._layer.weights)}

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return tf.reshape(self._layer(_unwrap(inputs), training=False), [-1, self.features])

    def describe(self) -> dict[str, Any]:
        import keras

        try:
            return keras.saving.serialize_keras_object(self._layer)
        except (NotImplementedError, TypeError):
            return {}  # The layer has no config. Its policy loads with the user's file only.


def _unwrap(entries: dict[str, Any]) -> Any:
    return next(iter(entries.values())) if len(entries) == 1 else entries


def _call_factory(reference: str, shapes: Any) -> Any:
    factory = load_object(reference)
    try:
        parameters = inspect.signature(factory).parameters.values()
        wants_shape = any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        return factory(shapes) if wants_shape else factory()
    except Exception as error:
        raise UsageError(f"network.torso {reference} raised:\n{user_traceback(error)}") from None


def _rebuild(description: dict[str, Any], reference: str) -> Any:
    import keras

    try:
        if description:
            return keras.saving.deserialize_keras_object(description, safe_mode=True)
    except (TypeError, ValueError):
        pass
    raise UsageError(
        "This policy's torso has layers with code of their own, and a stored policy never runs code. "
        f"Name the file yourself: torso={reference!r} in Python, or --torso on the command line."
    )

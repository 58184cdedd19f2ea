"""Torsos: from the prepared entries of an observation to one vector of features."""

import inspect
import math
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from raybow.common.architecture import Architecture
from raybow.common.errors import UsageError, user_traceback
from raybow.common.layers import Convolution, PatchConvolution, ResidualStage
from raybow.common.user_code import load_object

Shapes = dict[str, tuple[int, ...]]

# Filters, side and stride, as in Young and Tian (2019) and Mnih et al. (2015).
_CONVOLUTIONS: dict[str, list[tuple[Any, ...]]] = {
    "mlp": [],
    "minatar": [(PatchConvolution, 16, 3, 1)],
    "nature": [(Convolution, 32, 8, 4), (Convolution, 64, 4, 2), (Convolution, 64, 3, 1)],
    "impala": [(ResidualStage, 16, False), (ResidualStage, 32, False), (ResidualStage, 32, True)],
}
# A few pooled features stand beside a thousand others. With a gain, the dense layer heeds them in good time.
_POOLED_GAIN = 8.0


class Torso(Protocol):
    features: int
    variables: dict[str, tf.Variable]

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor: ...


class BuiltInTorso:
    """One encoder per entry, side by side."""

    def __init__(
        self, architecture: Architecture, shapes: Shapes, rng: np.random.Generator, dtype: str
    ) -> None:
        self.variables: dict[str, tf.Variable] = {}
        self.features = 0
        self._dtype = dtype
        self._encoders: dict[str, tuple[list[Any], int, bool]] = {}
        for entry in architecture.spec.inputs:
            layers, shape, name = [], shapes[entry.name], architecture.torso_of(entry)
            for depth, (kind, *sizes) in enumerate(_CONVOLUTIONS[name]):
                layers.append(kind(rng, shape, *sizes))
                shape = layers[-1].shape
                self.variables |= {f"{entry.name}/{depth}/{k}": v for k, v in layers[-1].variables.items()}
            pooled = architecture.pooled_features and name == "minatar"
            self._encoders[entry.name] = layers, math.prod(shape), pooled
            self.features += math.prod(shape) + pooled * shape[-1]

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        codes = []
        for name, (layers, size, pooled) in self._encoders.items():
            x = tf.cast(inputs[name], self._dtype)
            for layer in layers:
                x = layer(x)
            codes.append(tf.reshape(tf.cast(x, self._dtype), [-1, size]))
            if pooled:
                codes.append(tf.cast(_POOLED_GAIN * tf.reduce_max(x, axis=[1, 2]), self._dtype))
        return tf.concat(codes, axis=1)


class KerasTorso:
    """A user's Keras layer or model. It gets a lone entry as a tensor, and several as a dict by name."""

    def __init__(self, architecture: Architecture, shapes: Shapes, rng: np.random.Generator) -> None:
        import keras

        keras.utils.set_random_seed(int(rng.integers(2**31)))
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

"""The Rainbow network: input scaling, a torso, noisy dense layers and dueling heads over atoms."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common import seeding
from raybow.common.architecture import Architecture
from raybow.common.calls import Traced
from raybow.common.inputs import Input
from raybow.common.layers import Dense, LayerNorm
from raybow.common.precision import best_precision
from raybow.common.saver import GlobalVariableSaver
from raybow.common.specs import MASK
from raybow.common.torsos import BuiltInTorso, KerasTorso, Torso

Stacks = dict[str, tf.Tensor]
"""`[B, stack, *entry.shape]` for each entry."""

# The signed roots of a normal distribution's quantiles. Picking among them is much faster than drawing.
_QUANTILES = np.array([NormalDist().inv_cdf((k + 0.5) / 4096) for k in range(4096)], np.float32)
_NOISE = np.copysign(np.sqrt(np.abs(_QUANTILES)), _QUANTILES)


class Network:
    """`variables` holds all that decides its values: weights, input scaling and the support's bounds."""

    def __init__(self, architecture: Architecture, seed: int = 0, precision: str = "float32") -> None:
        self.architecture = architecture
        self.precision = best_precision(architecture) if precision == "auto" else precision
        rng = seeding.generator(seed, "weights")
        spec, atoms = architecture.spec, architecture.atoms
        self._inputs = {
            entry.name: Input(entry, architecture.frame_stack, spatial=architecture.torso_of(entry) != "mlp")
            for entry in spec.inputs
        }
        shapes = {name: prepared.shape for name, prepared in self._inputs.items()}
        self.torso: Torso = (
            KerasTorso(architecture, shapes, rng)
            if architecture.custom_torso
            else BuiltInTorso(architecture, shapes, rng, self.precision)
        )

        noise_scale = architecture.noise_scale if architecture.noisy else None
        self._dense: dict[str, Dense] = {}
        self._norms: dict[str, LayerNorm] = {}
        width = self.torso.features
        for depth, size in enumerate(architecture.hidden):
            self._dense[f"hidden{depth}"] = Dense(
                rng, width, size, noise_scale if architecture.noisy_hidden else None
            )
            if architecture.layer_norm:
                self._norms[f"hidden{depth}"] = LayerNorm(size)
            width = size
        # Both heads are one layer: its last `atoms` outputs are the state's value.
        self._dense["head"] = Dense(
            rng, width, (spec.actions.count + architecture.dueling) * atoms, noise_scale
        )
        self.noise_size = sum(layer.noise_size for layer in self._dense.values())

        self.bounds = tf.Variable([-1.0, 1.0], trainable=False)
        self.on_gpu = "GPU" in self.bounds.device
        parts = {
            **{f"input/{name}": part.variables for name, part in self._inputs.items()},
            "torso": self.torso.variables,
            **{name: part.variables for name, part in self._dense.items()},
            **{f"{name}/norm": part.variables for name, part in self._norms.items()},
            "support": {"bounds": self.bounds},
        }
        self.variables = {f"{part}/{name}": v for part, group in parts.items() for name, v in group.items()}
        self.saver = GlobalVariableSaver("network", self.variables)

    def draw_noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return _NOISE.take(rng.integers(len(_NOISE), size=(*shape, self.noise_size), dtype=np.uint16))

    def with_noise(self, noise: tf.Tensor | None) -> Callable[[Stacks], tf.Tensor]:
        """The function from observations to `[B, actions, atoms]` logits, under one draw of the noise."""
        top = self.top(noise)
        return lambda observations: top(self.torso(self.prepare(observations)))

    def prepare(self, observations: Stacks) -> dict[str, tf.Tensor]:
        """The torso's inputs."""
        return {name: tf.cast(to(observations[name]), self.torso.dtype) for name, to in self._inputs.items()}

    def top(self, noise: tf.Tensor | None) -> Callable[[tf.Tensor], tf.Tensor]:
        """The dense layers: the function from the torso's features to logits."""
        layers, start = {}, 0
        for name, layer in self._dense.items():
            quiet = noise is None or not layer.noise_size
            own = None if quiet else noise[..., start : start + layer.noise_size]  # type: ignore[index]
            layers[name] = layer.with_noise(own, "float32" if name == "head" else self.precision)
            start += layer.noise_size
        head = layers.pop("head")

        def logits(x: tf.Tensor) -> tf.Tensor:
            for name, dense in layers.items():
                x = dense(x)
                x = tf.nn.relu(self._norms[name](x) if self._norms else x)
            actions, atoms = self.architecture.spec.actions.count, self.architecture.atoms
            x = tf.reshape(head(x), [-1, actions + self.architecture.dueling, atoms])
            if not self.architecture.dueling:
                return x
            advantages, value = tf.split(x, [actions, 1], axis=1)
            return advantages + (value - tf.reduce_mean(advantages, axis=1, keepdims=True))

        return logits

    def support(self) -> tf.Tensor:
        low, high = tf.unstack(self.bounds)
        return low + (high - low) * np.linspace(0, 1, self.architecture.atoms, dtype=np.float32)

    def unit(self) -> tf.Tensor:
        """What an output of 1 is worth without a distribution. It is 1 for bounds of plus and minus 10."""
        low, high = tf.unstack(self.bounds)
        return (high - low) / 20

    def values(self, logits: tf.Tensor) -> tf.Tensor:
        """Expected returns `[...]` of logits `[..., atoms]`, in the units of the rewards."""
        if self.architecture.atoms == 1:
            return logits[..., 0] * self.unit()
        return tf.reduce_sum(tf.nn.softmax(logits) * self.support(), axis=-1)

    def adapt(self, observations: Stacks) -> None:
        for name, prepared in self._inputs.items():
            prepared.adapt(observations[name])

    def trace(self, function: Callable[..., Any], *signature: Any) -> Traced:
        """A function that uses this network, as a graph for exactly that signature."""
        return Traced(function, *signature, jit=self._all_in_xla)

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For the parts around the torso in a traced function: XLA compiles them, even if not the whole."""
        return function if self._all_in_xla else tf.function(function, jit_compile=True, autograph=False)

    @property
    def _all_in_xla(self) -> bool:
        """On a CPU, oneDNN's large convolutions beat XLA's. Everything else is faster under XLA."""
        return self.on_gpu or not self.architecture.large_convolutions

    def signature(self, batch: int | None = None) -> dict[str, tf.TensorSpec]:
        stack = self.architecture.frame_stack
        return {
            e.name: tf.TensorSpec([batch, stack, *e.shape], e.dtype) for e in self.architecture.spec.entries
        }

    def blank(self, batch: int) -> Stacks:
        return {name: tf.zeros(spec.shape, spec.dtype) for name, spec in self.signature(batch).items()}


def legal_only(values: tf.Tensor, observations: Stacks) -> tf.Tensor:
    """Masked actions get minus infinity. Where none is legal, as after an episode's end, all count."""
    if MASK not in observations:
        return values
    legal = tf.reshape(observations[MASK][:, -1], tf.shape(values))
    return tf.where(legal | ~tf.reduce_any(legal, axis=1, keepdims=True), values, -np.inf)


def best_actions(values: tf.Tensor, observations: Stacks) -> tf.Tensor:
    return tf.argmax(legal_only(values, observations), axis=1, output_type=tf.int32)

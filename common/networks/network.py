"""The network: input scaling, a torso, noisy dense layers, and a readout of the actions' values."""

import math
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.networks.architecture import Architecture
from raybow.common.networks.baseline import TimeBaseline
from raybow.common.networks.cores import History, LinearRecurrence
from raybow.common.networks.heads import HEADS
from raybow.common.networks.inputs import Input
from raybow.common.networks.layers import Dense, LayerNorm
from raybow.common.networks.packing import Packing
from raybow.common.networks.precision import best_precision
from raybow.common.networks.readouts.base import Mask, Readout
from raybow.common.networks.readouts.parts import PartsReadout
from raybow.common.networks.readouts.pointer import PointerReadout
from raybow.common.networks.readouts.ranges import RangeReadout
from raybow.common.networks.readouts.table import AdvantageReadout, TableReadout
from raybow.common.networks.sets import Rows, SetEncoder
from raybow.common.networks.torsos import BuiltInTorso, KerasTorso, Torso
from raybow.common.saver import GlobalVariableSaver
from raybow.common.specs.env_spec import MASK, Observations
from raybow.common.tensorflow.calls import Traced
from raybow.common.utils import seeding

Stacks = dict[str, tf.Tensor]
"""`[B, stack, *entry.shape]` for each entry of the network's `packing.spec`."""

# The signed roots of a normal distribution's quantiles. Picking among them is much faster than drawing.
_QUANTILES = np.array([NormalDist().inv_cdf((k + 0.5) / 4096) for k in range(4096)], np.float32)
_NOISE = np.copysign(np.sqrt(np.abs(_QUANTILES)), _QUANTILES)
_MOST_FEATURES_LEFT_UNSHARED = 512  # This shapes stored networks.


class Outputs(NamedTuple):
    head: tf.Tensor  # [B, *readout.shape]
    features: tf.Tensor  # [B, width], the last hidden layer
    state: tf.Tensor | None = None  # [sequences, memory], after their last step
    steps_left: tf.Tensor | None = None  # [B], as a time baseline estimates them


class Network:
    """`variables` holds all that decides its values: weights, input scaling and the head's bounds."""

    def __init__(self, architecture: Architecture, seed: int = 0, precision: str = "float32") -> None:
        self.architecture = architecture
        self.precision = best_precision(architecture) if precision == "auto" else precision
        rng = seeding.generator(seed, "weights")
        self.packing = packing = Packing(architecture)
        spec = packing.spec
        plain = [entry for entry in spec.inputs if not entry.in_set]
        self.inputs = {
            entry.name: Input(
                entry,
                architecture.frame_stack,
                spatial=architecture.torso_of(entry) != "mlp",
                revision=architecture.revision,
                categories=packing.categories[entry.name],
                held=bool(spec.sets),  # Larger sets come with larger numbers.
            )
            for entry in plain
        }
        shapes = {name: prepared.shape for name, prepared in self.inputs.items()}
        self.torso: Torso = (
            KerasTorso(architecture, shapes, rng)
            if architecture.custom_torso
            else BuiltInTorso(architecture, plain, shapes, rng, self.precision)
        )
        self.sets = SetEncoder(architecture, packing.sets, self.torso.features, rng) if spec.sets else None
        self.pointed = next((table for table in packing.sets if table.pointer), None)
        features = (self.sets or self.torso).features
        self._shortcut = 0 if self.sets else self.torso.shortcut
        self.head = HEADS[architecture.head](architecture.atoms)
        self.mask_format = spec.mask_format()
        hidden, self._core = architecture.hidden, None
        if architecture.memory:  # The core comes after the first layer, and needs one after it too.
            hidden += (architecture.memory,) * (2 - len(hidden))
        self.readout: Readout
        if self.pointed:
            self.readout = PointerReadout(
                spec.actions, self.pointed, self.head, rng, architecture.row_layers[-1]
            )
        elif spec.actions.fine:  # Its two networks share only what would be costly to have twice.
            shared = int(bool(architecture.memory) or features > _MOST_FEATURES_LEFT_UNSHARED)
            hidden, own = hidden[:shared], hidden[shared:] or hidden
            inputs = (hidden[0] if hidden else features) + architecture.memory
            self.readout = RangeReadout(
                self.mask_format, self.head, rng, inputs, own, normed=architecture.layer_norm
            )
        elif not spec.actions.is_table:
            self.readout = PartsReadout(self.mask_format, self.head, rng)
        elif architecture.head == "hl_gauss" and architecture.dueling:
            self.readout = AdvantageReadout(spec.actions.count, self.head)
        else:
            self.readout = TableReadout(spec.actions.count, self.head, dueling=architecture.dueling)

        noise_scale = architecture.noise_scale if architecture.noisy else None
        self._dense: dict[str, Dense] = {}
        self._norms: dict[str, LayerNorm] = {}
        width = features + (self.readout.features + 1 if architecture.memory else 0)
        for depth, size in enumerate(hidden):
            before_core = architecture.memory and not depth  # Noise there would end up in the stored states.
            noisy = architecture.noisy_hidden and not before_core
            self._dense[f"hidden{depth}"] = Dense(rng, width, size, noise_scale if noisy else None)
            if architecture.layer_norm:
                self._norms[f"hidden{depth}"] = LayerNorm(size)
            width = size
            if before_core:
                self._core = LinearRecurrence(rng, size, architecture.memory)
                width += architecture.memory
        if not spec.actions.fine:
            self._dense["head"] = Dense(rng, width + self._shortcut, self.readout.size, noise_scale)
            if architecture.head == "hl_gauss":
                self._dense["head"].quieten()
        self.baseline = TimeBaseline(rng, features) if architecture.episode_steps else None
        self.noise_size = sum(layer.noise_size for layer in self._dense.values()) + self.readout.noise_size
        """The readout's draws come last."""

        self.device: str = self.head.bounds.device
        self.device_name = self.device.rpartition("device:")[2]  # such as GPU:0
        self.on_gpu = "GPU" in self.device
        parts = {
            **{f"input/{name}": part.variables for name, part in self.inputs.items()},
            "torso": self.torso.variables,
            "sets": self.sets.variables if self.sets else {},
            **{name: part.variables for name, part in self._dense.items()},
            **{f"{name}/norm": part.variables for name, part in self._norms.items()},
            "core": self._core.variables if self._core else {},
            "readout": self.readout.variables,
            "baseline": self.baseline.variables if self.baseline else {},
            "support": self.head.variables,
        }
        self.variables = {f"{part}/{name}": v for part, group in parts.items() for name, v in group.items()}
        self.saver = GlobalVariableSaver("network", self.variables)

    def draw_noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        count = math.prod(shape) * self.noise_size
        picks = rng.integers(2**64, size=-(-count // 4), dtype=np.uint64).view(np.uint16)  # four at a time
        return _NOISE.take(picks[:count] & (len(_NOISE) - 1), mode="wrap").reshape(*shape, self.noise_size)

    def with_noise(self, noise: tf.Tensor | None, *, fuse: bool = False) -> Callable[..., Outputs]:
        """The function from observations to outputs, under one draw of the noise.

        With memory it also takes their `History`, and the observations are its sequences one after the other.
        With `fuse`, XLA prepares the inputs even of a torso that it does not compile.
        """
        top, prepare = self.top(noise), self.fused(self.prepare) if fuse else self.prepare

        def outputs(observations: Stacks, history: History | None = None) -> Outputs:
            if self.sets is None:
                return top(self.torso(prepare(observations)), history)
            plain = [tf.cast(self.torso(prepare(observations)), tf.float32)] if self.inputs else []
            features, rows = self.sets(
                {table.name: observations[table.name] for table in self.packing.tables}, plain
            )
            return top(features, history, rows)

        return outputs

    def prepare(self, observations: Stacks) -> dict[str, tf.Tensor]:
        """The torso's inputs."""
        return {name: tf.cast(to(observations[name]), self.torso.dtype) for name, to in self.inputs.items()}

    def top(self, noise: tf.Tensor | None) -> Callable[..., Outputs]:
        """The dense layers: the function from the torso's features to outputs."""
        layers, start = {}, 0
        for name, layer in self._dense.items():
            quiet = noise is None or not layer.noise_size
            own = None if quiet else noise[..., start : start + layer.noise_size]  # type: ignore[index]
            layers[name] = layer.with_noise(own, self.precision if name.startswith("hidden") else "float32")
            start += layer.noise_size
        head = layers.pop("head", tf.identity)

        def outputs(x: tf.Tensor, history: History | None = None, rows: Rows | None = None) -> Outputs:
            state, steps_left = None, self.baseline and self.baseline.steps_left(x)
            cells = [x[:, -self._shortcut :]] if self._shortcut and "head" in self._dense else []
            if history is not None:
                x = tf.concat([x, tf.cast(self._previous_action(history), x.dtype)], axis=1)
            for name, dense in layers.items():
                x = dense(x)
                x = tf.nn.relu(self._norms[name](x) if self._norms else x)
                if self._core and history is not None and name == "hidden0":
                    states = self._core(x, history)
                    x, state = (
                        tf.concat([x, tf.reshape(states, [-1, states.shape[2]])], axis=1),
                        states[:, -1],
                    )
            y = head(tf.concat([x, *(tf.cast(each, x.dtype) for each in cells)], axis=1))
            return Outputs(self.readout.arrange(y, rows), tf.cast(x, tf.float32), state, steps_left)

        return outputs

    def _previous_action(self, history: History) -> tf.Tensor:
        """Encodes the previous action, with an extra feature that marks an episode's start."""
        first = tf.reshape(tf.cast(history.first, tf.float32), [-1, 1])
        actions = tf.reshape(history.previous_action, [-1, *self.architecture.spec.actions.shape])
        return tf.concat([self.readout.encode(tf.maximum(actions, 0)) * (1 - first), first], axis=1)

    def output_shape(self, frames: Mapping[str, tf.Tensor]) -> list[Any]:
        """Of one row of outputs, for `[F, ...]` frames."""
        return self.readout.shape_for(tf.shape(frames[self.pointed.name])[1] if self.pointed else None)

    def mask_of(self, observations: Stacks) -> Mask:
        """The mask of each stack's newest frame."""
        if MASK not in observations:
            return None
        return tf.reshape(observations[MASK][:, -1], [-1, self.mask_format.size])

    def adapt(self, frames: Observations, stacks: np.ndarray) -> None:
        """Fits the input scaling to a random batch of frame stacks, given as `[B, stack]` indices."""
        for name, prepared in self.inputs.items():
            prepared.adapt(frames[name][stacks[: prepared.stacks_wanted(len(stacks))]])
        if self.sets:
            self.sets.adapt(frames, stacks)

    def typical_inputs(self) -> dict[str, np.ndarray]:
        """For each entry of the observation, the mean and the deviation seen: `[2, stack, *entry.shape]`.

        Of a set's entry it gives one row.
        """
        return self._by_entry(Input.typical)

    def ranges_seen(self) -> dict[str, np.ndarray]:
        """The same, of the lowest and the highest value."""
        return self._by_entry(Input.range_seen)

    def _by_entry(self, pair: Callable[[Input], np.ndarray]) -> dict[str, np.ndarray]:
        typical, stack = dict[str, np.ndarray](), self.architecture.frame_stack
        for name, prepared in self.sets.inputs.items() if self.sets else ():
            typical[name] = pair(prepared).reshape(2, 1, 1, *self.architecture.spec.entry(name).row.shape)
        for entry in map(self.packing.spec.entry, self.inputs):
            rows = pair(self.inputs[entry.name]).reshape(2, stack, -1)
            members = self.packing.members.get(entry.name, [entry])
            pieces = np.split(rows, np.cumsum([each.size for each in members])[:-1], axis=2)
            typical |= {e.name: x.reshape(2, stack, *e.shape) for e, x in zip(members, pieces, strict=True)}
        return typical

    def trace(self, function: Callable[..., Any], *signature: Any) -> Traced:
        """A function that uses this network, as a graph for exactly that signature."""
        return Traced(function, *signature, jit=self.all_in_xla)

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For the parts around the torso in a traced function: XLA compiles them, even if not the whole."""
        return function if self.all_in_xla else tf.function(function, jit_compile=True, autograph=False)

    @property
    def all_in_xla(self) -> bool:
        """On a CPU, oneDNN's large convolutions beat XLA's. Everything else is faster under XLA."""
        return self.on_gpu or not self.architecture.large_convolutions

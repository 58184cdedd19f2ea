"""The layers that the built-in networks are made of."""

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from raybow.common.tensorflow.internals import GraphOrParentsInXlaContext, optimization_barrier

Function = Callable[[tf.Tensor], tf.Tensor]
Padding = tuple[tuple[int, int], ...]


def _uniform(rng: np.random.Generator, fan_in: int, *shape: int) -> tf.Variable:
    return tf.Variable((rng.random(shape, np.float32) * 2 - 1) * np.float32(fan_in**-0.5))


def _constant(value: float, *shape: int) -> tf.Variable:
    return tf.Variable(np.full(shape, value, np.float32))


def _computed(x: tf.Tensor) -> tf.Tensor:
    """Keeps XLA from fusing the making of `x` into its users, where it would spoil their vectorisation."""
    if not GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):
        return x
    return tf.grad_pass_through(lambda y: optimization_barrier(y)[0])(x)


@tf.custom_gradient
def _product(
    x: tf.Tensor, kernel: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]]:
    """`x @ kernel`, with a gradient that transposes only small matrices. XLA is slow at large ones."""

    def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        dx = tf.transpose(_computed(kernel @ _computed(tf.transpose(dy))))
        if (x.shape[0] or 0) > x.shape[1] > dy.shape[1]:  # Many rows, as with patches.
            return dx, tf.transpose(_computed(_computed(tf.transpose(dy)) @ x))
        return dx, _computed(tf.transpose(x)) @ dy

    return x @ kernel, gradient


def _times(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Multiplies in the precision of `x`, and gives float32."""
    return tf.cast(_product(x, tf.cast(kernel, x.dtype)), tf.float32)


class Dense:
    """A linear layer, with the factorised noise of Fortunato et al. (2018) if it has a `noise_scale`."""

    def __init__(
        self, rng: np.random.Generator, inputs: int, outputs: int, noise_scale: float | None
    ) -> None:
        self._inputs = inputs
        self.noise_size = inputs + outputs if noise_scale else 0
        self.variables = {
            "kernel": _uniform(rng, inputs, inputs, outputs),
            "bias": _uniform(rng, inputs, outputs),
        }
        if noise_scale:
            sigma = noise_scale * inputs**-0.5
            self.variables["kernel_sigma"] = _constant(sigma, inputs, outputs)
            self.variables["bias_sigma"] = _constant(sigma, outputs)

    def quieten(self) -> None:
        """For a last layer whose first outputs should say next to nothing."""
        for name in ("kernel", "bias"):
            self.variables[name].assign(self.variables[name] / 10)

    def with_noise(self, noise: tf.Tensor | None, dtype: str = "float32") -> Function:
        """`noise` is `[noise_size]` for a draw that a batch shares, or `[B, noise_size]` for one a row.

        `dtype` is that of the product, except with noise by the row.
        """
        kernel, bias = (tf.convert_to_tensor(self.variables[name]) for name in ("kernel", "bias"))
        if noise is None:
            return lambda x: _times(tf.cast(x, dtype), kernel) + bias
        before, after = noise[..., : self._inputs], noise[..., self._inputs :]
        sigma = self.variables["kernel_sigma"]
        noisy_bias = bias + self.variables["bias_sigma"] * after
        if noise.shape.rank == 2:
            return lambda x: x @ kernel + ((x * before) @ sigma) * after + noisy_bias
        # A shared draw folds into the weights, which halves the matrix products.
        before, after = _computed(before), _computed(after)
        noisy_kernel = _computed(tf.cast(kernel + sigma * (before[:, None] * after), dtype))
        return lambda x: _times(tf.cast(x, dtype), noisy_kernel) + noisy_bias


class RowDense:
    """A linear layer for each row of `[B, rows, inputs]`. It has no norm after it, so it keeps its scale."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int, gain: float = 2.0) -> None:
        kernel = _uniform(rng, inputs, inputs, outputs)
        self.variables = {"kernel": tf.Variable(gain * kernel), "bias": _constant(0, outputs)}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        inputs, outputs = self.variables["kernel"].shape
        y = tf.reshape(x, [-1, inputs]) @ self.variables["kernel"]
        return tf.reshape(y, [-1, tf.shape(x)[1], outputs]) + self.variables["bias"]


class LayerNorm:
    def __init__(self, size: int) -> None:
        self.variables = {"scale": _constant(1, size), "offset": _constant(0, size)}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x -= tf.reduce_mean(x, axis=-1, keepdims=True)
        x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis=-1, keepdims=True) + 1e-5)
        return x * self.variables["scale"] + self.variables["offset"]


class Perceptron:
    """Dense layers without noise: hidden ones, and a linear last one."""

    def __init__(
        self, rng: np.random.Generator, inputs: int, hidden: tuple[int, ...], outputs: int, *, normed: bool
    ) -> None:
        self.layers = [Dense(rng, *sizes, None) for sizes in itertools.pairwise([inputs, *hidden, outputs])]
        self.layers[-1].quieten()
        self._norms = [LayerNorm(size) for size in hidden] if normed else []
        groups = [layer.variables for layer in self.layers] + [norm.variables for norm in self._norms]
        self.variables = {
            f"{number}/{name}": x for number, group in enumerate(groups) for name, x in group.items()
        }

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for depth, layer in enumerate(self.layers[:-1]):
            x = layer.with_noise(None)(x)
            x = tf.nn.relu(self._norms[depth](x) if self._norms else x)
        return self.layers[-1].with_noise(None)(x)


class Convolution:
    """A square convolution and its ReLU. `padding` gives the zeros before and after each spatial axis."""

    def __init__(
        self,
        rng: np.random.Generator,
        shape: tuple[int, ...],
        filters: int,
        side: int,
        stride: int,
        padding: Padding = ((0, 0), (0, 0)),
    ) -> None:
        self._side, self._stride, self._padding = side, stride, padding
        height, width = (length + sum(zeros) for length, zeros in zip(shape, padding, strict=False))
        self.shape = ((height - side) // stride + 1, (width - side) // stride + 1, filters)
        fan_in = side * side * shape[2]
        self.variables = {
            "kernel": _uniform(rng, fan_in, side, side, shape[2], filters),
            "bias": _uniform(rng, fan_in, filters),
        }

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(self.linear(self._padded(x), "VALID"))

    def _padded(self, x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x, [(0, 0), *self._padding, (0, 0)]) if np.any(self._padding) else x

    def linear(self, x: tf.Tensor, padding: str) -> tf.Tensor:
        kernel, bias = (tf.cast(each, x.dtype) for each in (self.kernel(), self.variables["bias"]))
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, self._stride, padding), bias)

    def kernel(self) -> tf.Tensor:
        return self.variables["kernel"]


def centred(grids: tf.Tensor, channel: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Rolls each grid, with wrap-around, so that the first highest cell of a channel is in the middle.

    Also gives `[B, height + width]`: where that cell was, one-hot. So nothing is lost.
    """
    _, height, width, channels = grids.shape
    cell = tf.argmax(tf.reshape(grids[..., channel], [-1, height * width]), axis=1, output_type=tf.int32)
    row, column = cell // width, cell % width
    rows = (row[:, None] + np.arange(height) + (height - height // 2)) % height
    columns = (column[:, None] + np.arange(width) + (width - width // 2)) % width
    rows += height * tf.range(tf.shape(grids)[0])[:, None]
    cells = _computed(rows[:, :, None] * width + columns[:, None, :])
    rolled = _computed(tf.gather(tf.reshape(grids, [-1, channels]), cells))
    place = tf.concat([tf.one_hot(row, height), tf.one_hot(column, width)], axis=1)
    return rolled, tf.cast(place, grids.dtype)


class PatchConvolution(Convolution):
    """The same at stride 1, as patches times a matrix, which XLA runs faster on a CPU for small grids."""

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        (height, width, filters), x = self.shape, self._padded(x)
        strips = tf.concat([x[:, :, j : j + width] for j in range(self._side)], axis=-1)
        patches = tf.concat([strips[:, i : i + height] for i in range(self._side)], axis=-1)
        kernel = tf.reshape(self.variables["kernel"], [-1, filters])
        convolved = _times(tf.reshape(patches, [-1, kernel.shape[0]]), kernel)
        # Rows as short as the filters are too short to vectorise.
        rows = tf.reshape(convolved, [-1, height * width * filters])
        bias = _computed(tf.reshape(tf.broadcast_to(self.variables["bias"], self.shape), [-1]))
        return tf.reshape(tf.nn.relu(rows + bias), [-1, *self.shape])

"""The layers of the IMPALA torso, and those that Clark et al. (2025) add to it."""

import numpy as np
import tensorflow as tf

from raybow.common.networks.layers import Convolution

_SQUARINGS = 7


class NormedConvolution(Convolution):
    """Its kernel is divided by its largest singular value (Miyato et al., 2018).

    The usual estimate carries a vector from update to update. This one is a function of the kernel alone, so
    actors, the averaged policy and exports need no further state.
    """

    def kernel(self) -> tf.Tensor:
        matrix = tf.reshape(self.variables["kernel"], [-1, self.shape[-1]])
        power = tf.stop_gradient(tf.matmul(matrix, matrix, transpose_a=True))
        for _ in range(_SQUARINGS):  # As 128 rounds of power iteration, from every direction at once.
            power /= tf.norm(power)
            power @= power
        return self.variables["kernel"] * (tf.norm(power) / tf.norm(matrix @ power))


class ResidualStage:
    """A convolution, a pooling to half the size, and two residual blocks (Espeholt et al., 2018)."""

    _IN_BLOCKS: type[Convolution] = Convolution

    def __init__(self, rng: np.random.Generator, shape: tuple[int, ...], filters: int, last: bool) -> None:
        height, width, _ = shape
        self._last = last
        self.shape = (-(-height // 2), -(-width // 2), filters)
        self._layers = [Convolution(rng, shape, filters, 3, 1)]
        self._layers += [self._IN_BLOCKS(rng, self.shape, filters, 3, 1) for _ in range(4)]
        self.variables = {
            f"{number}/{name}": variable
            for number, layer in enumerate(self._layers)
            for name, variable in layer.variables.items()
        }

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.nn.max_pool2d(self._layers[0].linear(x, "SAME"), 3, 2, "SAME")
        for first, second in (self._layers[1:3], self._layers[3:]):
            x += second.linear(tf.nn.relu(first.linear(tf.nn.relu(x), "SAME")), "SAME")
        return tf.nn.relu(x) if self._last else x


class NormedStage(ResidualStage):
    _IN_BLOCKS = NormedConvolution


class AdaptivePooling:
    """The maximum of each cell of a grid of at most `side` x `side`. Cells overlap where they must."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, ...], side: int) -> None:
        self._cells = [_cells(length, min(side, length)) for length in shape[:2]]
        self.shape = (*map(len, self._cells), shape[2])
        self.variables: dict[str, tf.Variable] = {}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for axis, cells in enumerate(self._cells, start=1):
            x = tf.reduce_max(tf.gather(x, cells, axis=axis), axis=axis + 1)
        return x


def _cells(length: int, count: int) -> np.ndarray:
    """`[count, widest]` indices. A narrower cell repeats its last."""
    first, last = np.arange(count) * length // count, (np.arange(1, count + 1) * length - 1) // count
    return np.minimum(first[:, None] + np.arange((last - first).max() + 1), last[:, None])

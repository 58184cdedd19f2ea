"""Traces a function once, and calls it with a fraction of TensorFlow's overhead."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from raybow.common.tensorflow.internals import EagerTensor, context, execute

# Named in full, since looking the default device up takes longer than making the tensor.
_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """Like `tf.constant`, but on a CPU it may share the array's memory, which must then never change."""
    return EagerTensor(array, context().device_name or _CPU)


def on_the_cpu(wanted: bool = True) -> contextlib.AbstractContextManager[Any]:
    """What is built in this block stays off any GPU. So does a `Traced`, wherever it is called."""
    return tf.device("CPU") if wanted and tf.config.get_visible_devices("GPU") else contextlib.nullcontext()


class Traced:
    """A graph for exactly one signature. It takes nests of arrays or tensors, and gives a list of tensors.

    A concrete function spends hundreds of microseconds on matching its arguments, which is more than an
    actor's network or a shard's gather takes. This one checks only their number and dtypes.
    """

    def __init__(
        self, function: Callable[..., Any], *signature: Any, jit: bool = False, small: bool = False
    ) -> None:
        """A `small` one runs on the caller's thread, since handing it to TensorFlow's would take as long."""
        specs = tf.nest.flatten(signature)

        def flat(*tensors: tf.Tensor) -> Any:
            return function(*tf.nest.pack_sequence_as(signature, tensors))

        self._concrete = tf.function(flat, jit_compile=jit, autograph=False).get_concrete_function(*specs)
        self._dtypes = [spec.dtype.as_datatype_enum for spec in specs]
        self._captured = self._concrete.captured_inputs
        self._name, self._outputs = self._concrete.name.decode(), len(self._concrete.outputs)
        self._context = context()
        self._device = self._context.device_name
        self._options = tuple(itertools.chain(*self._context.function_call_options.as_attrs().items()))
        if small:  # TensorFlow does that only for an operation, so this makes the call one.
            ins, outs = (
                [x.dtype.as_datatype_enum for x in xs]
                for xs in (self._concrete.inputs, self._concrete.outputs)
            )
            self._name, self._options = "StatefulPartitionedCall", ("f", self._name, "Tin", ins, "Tout", outs)

    def __call__(self, *arguments: Any) -> list[tf.Tensor]:
        if self._device and self._device != self._context.device_name:
            with tf.device(self._device):
                return self(*arguments)
        tensors = [
            value if type(value) is EagerTensor else EagerTensor(value, _CPU, dtype)
            for value, dtype in zip(tf.nest.flatten(arguments), self._dtypes, strict=True)
        ]
        return execute(self._name, self._outputs, tensors + self._captured, self._options, self._context)

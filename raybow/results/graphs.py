"""A policy as a graph of plain operations, written as a SavedModel or as ONNX and loaded back."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from raybow.common.batch_policy import decide
from raybow.common.errors import RunError
from raybow.common.networks.network import Network
from raybow.common.specs.actions import digits
from raybow.common.specs.env_spec import MASK, EnvSpec, Observations
from raybow.common.tensorflow.internals import convert_variables_to_constants_v2, silence
from raybow.common.utils.extras import import_extra
from raybow.results import exported_sets
from raybow.results.exported_actions import ExportedActions

Model = Callable[[Observations], Sequence[np.ndarray]]
"""From inputs by name to the outputs, in the order of `output_names`."""

STATE = "state"
_OPSET = 17


class ModelInput(NamedTuple):
    name: str
    shape: tuple[Any, ...]  # without the batch axis, and with None for any number of rows
    dtype: str
    stacked: bool  # whether its first axis is the frame stack


def output_names(network: Network) -> list[str]:
    return ["q_values", "action", *["next_state"] * bool(network.architecture.memory)]


def model_inputs(network: Network) -> dict[str, ModelInput]:
    """The model's inputs, by the observation's entry. The recurrent state is not among them."""
    spec, stack = network.architecture.spec, network.architecture.frame_stack
    taken, typical = (
        output_names(network) + [STATE] * bool(network.architecture.memory),
        network.typical_inputs(),
    )
    inputs = {}
    for entry in spec.entries:
        # A graph allows only some characters in a name.
        name = re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"_{ord(match[0]):x}_", entry.name)
        name = re.sub(r"^(?=[_-])", "x", name) + "_input" * (name in taken)
        # A mask comes in the environment's own form, but always in one array.
        shape: tuple[Any, ...]
        shape = (sum(network.mask_format.sizes),) if spec.holds_mask_per_part(entry) else entry.shape
        if entry.in_set or (entry.name == MASK and spec.pointer):
            shape = entry.free_shape if entry.in_set else (None,)
        stacked = stack > 1 and not (entry.name == MASK and spec.mask_apart)
        narrow = entry.dtype == "float64" and entry.name in typical and _fits_float32(*typical[entry.name])
        inputs[entry.name] = ModelInput(
            name, (stack,) * stacked + shape, "float32" if narrow else entry.dtype, stacked
        )
    return inputs


def _fits_float32(mean: np.ndarray, deviation: np.ndarray) -> bool:
    """Whether it keeps the digits that the network has learnt to tell apart."""
    return bool((np.finfo(np.float32).eps * np.abs(mean) <= 1e-3 * deviation).all())


def write_saved_model(network: Network, folder: Path) -> Model:
    frozen, signature = _frozen(network)

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(output_names(network), frozen(*inputs), strict=True))

    module = tf.Module()
    module.serve = tf.function(serve, input_signature=signature, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": module.serve}, options)
    loaded = tf.saved_model.load(str(folder))

    def model(inputs: Observations) -> list[np.ndarray]:
        outputs = loaded.signatures["serving_default"](**{k: tf.constant(x) for k, x in inputs.items()})
        return [outputs[name].numpy() for name in output_names(network)]

    return model


def write_onnx(network: Network, file: Path) -> Model:
    tf2onnx, onnx, onnxruntime = (import_extra(name, "onnx") for name in ("tf2onnx", "onnx", "onnxruntime"))
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    import_extra("tf2onnx.handler", "onnx").tf_op("Erfc")(_Erfc)
    frozen, signature = _frozen(network)
    names = [each.name for each in signature]
    tensors = [tensor.name for tensor in (*frozen.inputs, *frozen.outputs)]
    try:
        with silence():
            proto, _ = tf2onnx.convert.from_graph_def(
                frozen.graph.as_graph_def(),
                input_names=tensors[: len(names)],
                output_names=tensors[len(names) :],
                tensors_to_rename=dict(zip(tensors, [*names, *output_names(network)], strict=True)),
                opset=_OPSET,
            )
        for value in (*proto.graph.input, *proto.graph.output):
            for axis, length in enumerate(value.type.tensor_type.shape.dim):
                if not axis or not length.dim_value:
                    length.dim_param = f"{value.name}_rows" if axis else "batch"
        onnx.save(proto, file)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except OSError:
        raise
    except Exception as error:
        raise RunError(
            f"This network cannot be converted to ONNX: {error}\nTry --format savedmodel."
        ) from None
    return lambda inputs: session.run(output_names(network), inputs)


class _Erfc:
    """Keras's GELU uses this operation, which ONNX lacks and tf2onnx does not rewrite."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _as_held(spec: EnvSpec, mask: tf.Tensor) -> tf.Tensor:
    """`MaskFormat.read`, in the graph."""
    masks = spec.mask_format()
    if spec.pointer:
        return mask
    if not (masks.joint and spec.mask_form == "per part"):
        return tf.reshape(mask, [-1, masks.size])
    values = digits(np.arange(masks.size), masks.sizes) + masks.starts
    return tf.reduce_min(tf.gather(tf.cast(mask, tf.float32), values, axis=1), axis=2) > 0


def _frozen(network: Network) -> tuple[Any, list[tf.TensorSpec]]:
    """The policy without noise, with its variables as constants."""
    architecture = network.architecture
    spec, stack = architecture.spec, architecture.frame_stack
    exported, described = ExportedActions(spec.actions), model_inputs(network)

    def graph(*inputs: tf.Tensor) -> list[tf.Tensor]:
        stacks = {
            entry.name: tf.cast(x if described[entry.name].stacked else x[:, None], entry.dtype)
            for entry, x in zip(spec.entries, inputs, strict=False)
        }
        mask = _as_held(spec, stacks[MASK][:, -1]) if spec.masked else None
        packed = network.packing.pack(stacks, -1, stack, library=tf)
        newest = {entry.name: x for entry, x in zip(spec.entries, inputs, strict=False)}
        if network.pointed and mask is None:
            mask = exported_sets.every_action(spec, network.pointed, newest)
        for table in network.packing.sets:
            packed |= exported_sets.tables(table, newest, mask)
        decision = decide(network, packed, mask, inputs[-1] if architecture.memory else None)
        values = decision.legal_values if spec.mask_apart else decision.values
        return [values, exported.decode(decision.actions), decision.memory][: len(output_names(network))]

    signature = [tf.TensorSpec([None, *each.shape], each.dtype, each.name) for each in described.values()]
    signature += [tf.TensorSpec([None, architecture.state_size], name=STATE)] * bool(architecture.memory)
    traced = tf.function(graph, autograph=False).get_concrete_function(*signature)
    return convert_variables_to_constants_v2(traced), signature

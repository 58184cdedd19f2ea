"""Decides whether the learner multiplies in bfloat16."""

import tensorflow as tf
from numpy._core._multiarray_umath import __cpu_features__

from raybow.common.networks.architecture import Architecture
from raybow.common.tensorflow.internals import IsMklEnabled, context

_FIRST_GPU_WITH_BFLOAT16 = (8, 0)  # Ampere


def best_precision(architecture: Architecture) -> str:
    """bfloat16 pays only for large convolutions, and only where it is not emulated."""
    if not architecture.large_convolutions or architecture.custom_torso:
        return "float32"
    gpus = tf.config.get_visible_devices("GPU")
    if gpus and "CPU" not in context().device_name:
        capability = tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0))
        native = capability >= _FIRST_GPU_WITH_BFLOAT16
    else:
        native = IsMklEnabled() and __cpu_features__.get("AVX512BF16", False)
    return "bfloat16" if native else "float32"

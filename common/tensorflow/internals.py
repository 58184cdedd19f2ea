"""The private names of TensorFlow that raybow uses, each with its reason. No other file has one.

They are why raybow allows one minor version of TensorFlow. If an upgrade moves one, this import fails.
"""

# ruff: noqa: F401, I001 (they are for other modules, and grouped by reason)
# `calls.py` runs a graph without the matching of its arguments, which costs more than an actor's network.
from tensorflow.python.eager.context import context
from tensorflow.python.eager.execute import execute

# `tf.constant` would copy each block of samples, which for Atari is 14 MB.
from tensorflow.python.framework.ops import EagerTensor

# The noisy layers keep XLA from fusions that do not vectorise on a CPU. The barrier exists only in XLA.
from tensorflow.compiler.tf2xla.python.xla import optimization_barrier
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

# Without oneDNN, bfloat16 is emulated and slower than float32.
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

# An export's variables become constants. There is no public way, and tf2onnx warns through the second.
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.util.deprecation import silence

"""Usage: run_onnx.py MODEL INPUTS.npz OUTPUTS.npz. It needs onnxruntime alone."""

import sys

sys.modules |= dict.fromkeys(["tensorflow", "ray", "raybow", "onnx"])  # Where they are installed, hide them.

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

model, inputs, outputs = sys.argv[1:]
q_values, action = onnxruntime.InferenceSession(model).run(["q_values", "action"], dict(np.load(inputs)))
np.savez(outputs, q_values=q_values, action=action)

import os
import subprocess
import sys

from toolbox import ROOT

PROGRAM = """
import os, sys
from raybow.common.tensorflow.lazy_api import import_lazily
from raybow.common.tensorflow.startup import import_tensorflow
import_lazily()
import_tensorflow()
import raybow.learner.learner, raybow.actors.actor, raybow.replay.shard
assert not {"tensorflow.lite", "tensorflow.python.keras", "tensorflow.python.data"} & set(sys.modules)
assert "TPU_ML_PLATFORM" not in os.environ

# What a user's simulator may do in the same process.
import tensorflow as tf
import tensorflow.compat.v1 as v1
from tensorflow.keras import layers
from tensorflow.linalg import inv
assert "ragged" in dir(tf) and not hasattr(tf, "nothing") and v1.Session is tf.compat.v1.Session
assert tf.reduce_sum(tf.ragged.constant([[1], [2, 3]]), axis=1).numpy().tolist() == [1, 5]
x = next(iter(tf.data.Dataset.from_tensors([[2.0]])))
with tf.GradientTape() as tape:
    tape.watch(x)
    y = layers.ReLU()(inv(x))
assert tape.gradient(y, x) == -0.25
"""


def test_a_worker_leaves_most_of_tensorflow_out_until_somebody_uses_it():
    # Without the .pth files of a checkout's environment, which import modules that a user's does not.
    path = {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [sys.executable, "-S", "-c", PROGRAM]
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

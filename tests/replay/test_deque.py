import collections

import numpy as np
import pytest
import tensorflow as tf

from raybow.replay.deque import TFDeque


@pytest.fixture(params=["eager", "graph"])
def run(request):
    """Evaluates a tensor or op, in either mode."""
    if request.param == "eager":
        yield lambda x: None if x is None else x.numpy()
        return
    with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
        initialized = set()

        def evaluate(x):
            for variable in tf.compat.v1.global_variables():
                if variable.name not in initialized:
                    initialized.add(variable.name)
                    sess.run(variable.initializer)
            return sess.run(x)

        yield evaluate


def test_data_is_in_storage_order(run):
    deque = TFDeque(3, tf.int32)
    for value in (1, 2, 3, 4):
        run(deque.add(value))
    assert run(deque.data).tolist() == [4, 2, 3]
    assert run(deque.length) == 3


def test_extend_may_exceed_the_ring_or_be_empty(run):
    deque = TFDeque(3, tf.float32)
    run(deque.extend(list(range(8))))
    run(deque.extend([]))
    run(deque.add(8))
    assert run(deque.data).tolist() == [6, 7, 8]


def test_cleared_values_count_for_nothing(run):
    deque = TFDeque(3, tf.float32)
    run(deque.extend([np.inf, np.nan, -9]))
    run(deque.clear())
    run(deque.add(2))
    assert [run(deque.mean()), run(deque.max()), run(deque.min())] == [2, 2, 2]


@pytest.mark.parametrize("dtype", [tf.int32, tf.float32])
def test_reductions_of_nothing(run, dtype):
    deque = TFDeque(3, dtype, shape=(2,))
    assert run(deque.data).shape == (0, 2)
    for reduce, expected in ((deque.mean, 0), (deque.max, dtype.min), (deque.min, dtype.max)):
        assert reduce().dtype == dtype
        assert run(reduce()).tolist() == [expected] * 2


def test_an_integer_mean_does_not_overflow_and_rounds_toward_zero(run):
    deque = TFDeque(4, tf.int8, shape=(2,))
    run(deque.extend([[100, -1], [120, -2]]))
    assert run(deque.mean()).tolist() == [110, -1]


@pytest.mark.parametrize(("jit_compile", "count"), [(False, 2), (True, 2), (True, 7)])
def test_matches_a_python_deque_when_compiled(jit_compile, count):
    deque, oracle = TFDeque(5, tf.float32, shape=(3,)), collections.deque(maxlen=5)

    @tf.function(jit_compile=jit_compile, input_signature=[tf.TensorSpec([None, 3])])
    def extend(values):
        deque.extend(values)
        return deque.mean(), deque.max(), deque.min()

    for values in np.random.default_rng(0).normal(size=(6, count, 3)).astype(np.float32):
        oracle.extend(values)
        expected = [reduce(oracle, axis=0) for reduce in (np.mean, np.max, np.min)]
        np.testing.assert_allclose(extend(values), expected, atol=1e-6)


def test_a_checkpoint_keeps_the_place_in_the_ring(tmp_path):
    deque, fresh = TFDeque(3, tf.int32), TFDeque(3, tf.int32)
    deque.extend([1, 2, 3, 4])
    path = tf.train.Checkpoint(deque=deque).save(tmp_path / "deque")
    tf.train.Checkpoint(deque=fresh).restore(path).assert_consumed()
    fresh.add(5)
    assert fresh.data.numpy().tolist() == [4, 5, 3]

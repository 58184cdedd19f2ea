import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

from raybow.common.saver import GlobalVariableSaver


@pytest.fixture(params=["eager", "graph", "graph with reference variables"])
def setup(request):
    """A session (or None), and a saver of a float32 `net/w` and an int32 `count`, all zeros."""
    initial = {"net/w": np.zeros((2, 3), np.float32), "count": np.int32(0)}
    if request.param == "eager":
        yield None, GlobalVariableSaver("test", {name: tf.Variable(x) for name, x in initial.items()})
        return
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as sess:
        for name, x in initial.items():
            tf.compat.v1.Variable(x, name=name, use_resource=request.param == "graph")
        sess.run(tf.compat.v1.global_variables_initializer())
        saver = GlobalVariableSaver("test")
        graph.finalize()
        yield sess, saver


def test_arrays_round_trip_in_the_variables_dtypes(setup):
    sess, saver = setup
    saver.from_arrays(sess, {"net/w": np.full((2, 3), 0.1), "count": 7})
    arrays = saver.to_arrays(sess)
    assert list(arrays) == ["net/w", "count"]
    assert all(type(array) is np.ndarray for array in arrays.values())
    np.testing.assert_array_equal(arrays["net/w"], np.full((2, 3), 0.1, np.float32), strict=True)
    np.testing.assert_array_equal(arrays["count"], np.int32(7), strict=True)


def test_strings_are_pickles_of_the_arrays(setup):
    sess, saver = setup
    arrays = {"net/w": np.ones((2, 3)), "count": np.array(2)}
    saver.from_string(sess, pickle.dumps(arrays))
    np.testing.assert_equal(pickle.loads(saver.to_string(sess)), arrays)
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.print"):
        saver.from_string(sess, pickle.dumps({"count": print}))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ({}, r"missing \['count'\]"),
        ({"count": 1, "bias": 1}, r"unknown \['bias'\]"),
        ({"count": [1]}, "'count'.* shape"),
        ({"count": 1.5}, "'count'.* int32"),
        ({"count": 2**40}, "'count'.* int32"),
        ({"count": "1"}, "'count'.* int32"),
    ],
)
def test_a_fault_is_named_and_nothing_is_assigned(setup, rest, message):
    sess, saver = setup
    with pytest.raises(ValueError, match=message):
        saver.from_arrays(sess, {"net/w": np.ones((2, 3)), **rest})
    assert not saver.to_arrays(sess)["net/w"].any()


def test_the_session_must_match_the_mode(setup):
    sess, saver = setup
    with pytest.raises(ValueError, match="session"):
        saver.to_arrays(None if sess else object())


@pytest.mark.parametrize("make", [tf.Variable, keras.Variable])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_arrays_share_no_memory_with_variables(make, dtype):
    variable = make(np.zeros(4096, dtype), dtype=dtype)
    saver = GlobalVariableSaver("test", {"v": variable})
    snapshot = saver.to_arrays()
    tf.function(lambda: variable.assign_add(tf.ones(4096, dtype)), jit_compile=True)()
    np.testing.assert_array_equal(snapshot["v"], np.zeros(4096, dtype), strict=True)
    saver.from_arrays(None, snapshot)
    snapshot["v"][:] = 5
    assert not variable.numpy().any()


def test_a_list_goes_by_the_variables_own_names():
    layer = keras.layers.Dense(1, name="head")
    layer.build((None, 2))
    saver = GlobalVariableSaver("test", [*layer.weights, tf.Variable("text", name="note")])
    saver.from_string(None, saver.to_string())
    assert list(saver.to_arrays()) == ["head/kernel", "head/bias", "note"]
    assert saver.to_arrays()["note"] == b"text"
    with pytest.raises(ValueError, match="Two variables"):
        GlobalVariableSaver("test", [tf.Variable(0), tf.Variable(0)])


@pytest.mark.parametrize("variables", [None, {}])
def test_a_saver_of_nothing_is_an_error(variables):
    with pytest.raises(ValueError, match="no variables"):
        GlobalVariableSaver("test", variables)

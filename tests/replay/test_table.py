import collections
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from raybow.replay.table import Table

SPEC = [
    tf.TensorSpec([], tf.int32, "action"),
    {"eye": tf.TensorSpec([2], tf.float32, "camera"), "text": tf.TensorSpec([], tf.string, "note")},
]


def test_variables_are_named_after_slots_in_flattened_order():
    variables = Table(SPEC, 4).variables()
    assert [v.name for v in variables] == ["Table/action:0", "Table/camera:0", "Table/note:0"]
    assert [v.shape for v in variables] == [(4,), (4, 2), (4,)]
    assert Table(SPEC, 4, scope="shard/0").variables()[0].name == "shard/0/action:0"


def test_slots_are_distinct_within_each_table():
    spec = [tf.TensorSpec([], name=name) for name in ("lidar", None, "lidar_1", "lidar", "")]
    for _ in range(2):
        slots = Table(spec, 1).slots
        assert type(slots) is list
        assert slots == ["lidar", "slot", "lidar_1", "lidar_2", "slot_1"]


def test_namedtuples_keep_their_type():
    Pair = collections.namedtuple("Pair", "left right")
    table = Table(Pair(tf.TensorSpec([]), tf.TensorSpec([])), 2)
    table.write(1, Pair(1.0, 2.0))
    row = table.read(1)
    assert type(row) is Pair
    assert row == (1.0, 2.0)


@pytest.mark.parametrize("rows", [2, [3, 0], [[0, 1], [3, 2]]])
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32"]
)
def test_matches_a_numpy_array_inside_tf_function(dtype, rows):
    table = Table({"x": tf.TensorSpec([3], dtype)}, 5)
    rows = np.asarray(rows, np.int64)
    values = np.random.default_rng(0).integers(1, 100, (*rows.shape, 3)).astype(dtype)
    expected = np.zeros((5, 3), dtype)
    expected[rows] = values
    tf.function(table.write)(rows, {"x": values})
    np.testing.assert_array_equal(tf.function(table.read)(rows)["x"], values, strict=True)
    np.testing.assert_array_equal(table.variables()[0].numpy(), expected)


def test_a_nest_of_slots_leaves_the_others_alone():
    table = Table(SPEC, 2)
    table.write(1, [7, {"eye": [1, 2], "text": "old"}])
    table.write(1, ["new", [8]], slots=["note", ["action"]])
    (camera,), rest = table.read(1, slots=(["camera"], {"a": "action", "n": "note"}))
    np.testing.assert_array_equal(camera, [1, 2])
    assert rest == {"a": 8, "n": b"new"}


def test_in_a_graph_write_is_an_op():
    with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
        table = Table(SPEC, 3)
        assert table.variables()[1].name == "Table/camera:0"
        write = table.write([2, 0], [[5, 6], {"eye": np.eye(2), "text": ["a", "b"]}])
        sess.run(tf.compat.v1.global_variables_initializer())
        assert sess.run(table.read(0, "action")) == 0
        sess.run(write)
        action, rest = sess.run(table.read(0))
    assert (action, rest["eye"].tolist(), rest["text"]) == (6, [0, 1], b"b")


@pytest.mark.parametrize(
    ("values", "slots", "message"),
    [
        ([1], None, "Expected 2 values"),
        ([1, {"eye": [1, 2]}], None, "keys"),
        ([1, 2], ["action", "radar"], "no slot 'radar'"),
        ([1, [1, 2, 3]], ["action", "camera"], "'camera' needs shape"),
        ([1, 2.0], ["action", "camera"], "'camera' needs shape"),
        ([1, tf.constant([1, 2])], ["action", "camera"], "'camera' holds float32"),
    ],
)
def test_a_refused_write_changes_nothing(values, slots, message):
    table = Table(SPEC, 2)
    with pytest.raises(ValueError, match=message):
        table.write(0, values, slots)
    assert table.read(0, "action") == 0


def test_bad_reads_and_tables_are_refused():
    with pytest.raises(ValueError, match="no slot 'radar'"):
        Table(SPEC, 2).read(0, ["radar"])
    with pytest.raises(ValueError, match="integers"):
        Table(SPEC, 2).read(0.5)
    with pytest.raises(ValueError, match="capacity"):
        Table(SPEC, 0)
    with pytest.raises(ValueError, match="fully known"):
        Table(tf.TensorSpec([None]), 2)


def test_checkpoint_round_trip(tmp_path):
    table, fresh = Table(SPEC, 2), Table(SPEC, 2)
    table.write(1, [7, {"eye": [1, 2], "text": "kept"}])
    path = tf.train.Checkpoint(table=table).save(tmp_path / "table")
    tf.train.Checkpoint(table=fresh).restore(path).assert_consumed()
    assert fresh.read(1, ["action", "note"]) == [7, b"kept"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_big_table_is_never_copied():
    # In a process of its own, since a peak cannot be reset.
    program = """
import re, tensorflow as tf
from raybow.replay.table import Table

def use(capacity):
    with tf.device("CPU"):
        table = Table(tf.TensorSpec([1024], tf.uint8), capacity)
    for wrap in (tf.function, lambda f: f):
        wrap(table.write)([0], wrap(table.read)([1]))
    return int(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])

small = use(2)
print((use(2**18) - small) / 2**18)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert float(result.stdout) < 1.3

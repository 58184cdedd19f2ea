import itertools
from collections import namedtuple

import numpy as np
import pytest
from dm_env import specs

from raybow.common.errors import UsageError
from raybow.common.specs import MASK, MAX_ACTIONS, EnvSpec

VECTOR = specs.Array((2,), np.float64)
THREE = specs.DiscreteArray(3)
Pair = namedtuple("Pair", "right left")


def test_a_lone_array_is_the_observation():
    spec = EnvSpec.from_dm_env(VECTOR, THREE)
    flat = spec.flatten([1.5, 2.5])
    assert list(flat) == ["observation"]
    assert flat["observation"].dtype == np.float32
    assert not spec.masked


def test_nests_flatten_by_path_and_survive_json():
    cell = specs.BoundedArray((2,), np.int16, [-1, 0], [3, 7])
    spec = EnvSpec.from_dm_env(
        {"b": (cell, VECTOR), "a": Pair(VECTOR, THREE), MASK: specs.Array((3,), int)}, THREE
    )
    spec = EnvSpec.model_validate_json(spec.model_dump_json())
    flat = spec.flatten({"b": ([1, 2], [3, 4]), "a": Pair([5, 6], 2), MASK: [0, 2, 1]})
    assert {name: array.tolist() for name, array in flat.items()} == {
        "a.left": 2,
        "a.right": [5, 6],
        MASK: [False, True, True],
        "b.0": [1, 2],
        "b.1": [3, 4],
    }
    assert spec.masked
    assert {entry.name: entry.bounds for entry in spec.inputs} == {
        "a.left": (0, 2),
        "a.right": None,
        "b.0": (-1, 7),
        "b.1": None,
    }
    assert spec.frame_bytes == sum(array.nbytes for array in flat.values())


@pytest.mark.parametrize(
    ("observation", "message"),
    [({}, "no entry 'x'"), ({"x": [1, 2, 3]}, r"'x' has shape \(3,\)"), ({"x": "ab"}, "'x' is no array")],
)
def test_flatten_names_the_entry_that_does_not_fit(observation, message):
    with pytest.raises(UsageError, match=message):
        EnvSpec.from_dm_env({"x": VECTOR}, THREE).flatten(observation)


def decoded(action_spec):
    actions = EnvSpec.from_dm_env(VECTOR, action_spec).actions
    return [actions.decode(index) for index in range(actions.count)]


def test_scalar_actions_are_the_environments_own():
    actions = decoded(specs.BoundedArray((), np.int8, -2, 2))
    assert actions == [-2, -1, 0, 1, 2]
    assert {type(action) for action in actions} == {np.int8}


def test_array_actions_count_in_row_major_order():
    actions = decoded(specs.BoundedArray((2,), np.int32, [1, 5], [2, 7]))
    assert [tuple(action) for action in actions] == list(itertools.product([1, 2], [5, 6, 7]))


def test_dict_and_tuple_actions_keep_their_container():
    switch = specs.Array((), bool)
    assert decoded((switch, THREE)) == list(itertools.product([False, True], range(3)))
    assert decoded({"on": switch}) == [{"on": False}, {"on": True}]


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        ({"name": specs.StringArray(())}, THREE, "'name' holds text"),
        ({"cloud": specs.Array((-1, 3), float)}, THREE, "'cloud' has the variable"),
        ({"x": (2, 3)}, THREE, "'x.0' is a int"),
        ({"a.b": VECTOR, "a": {"b": VECTOR}}, THREE, "named 'a.b'"),
        ({MASK: specs.Array((3,), bool)}, THREE, "no entry to learn from"),
        ({"x": VECTOR, MASK: specs.Array((4,), bool)}, THREE, "there are 3 actions"),
        (VECTOR, {"torque": specs.BoundedArray((), float, 0, 1)}, "'torque' is continuous"),
        (VECTOR, specs.Array((), int), "no bounds"),
        (VECTOR, {"a": {"b": THREE}}, "'a.b' is nested too deeply"),
        (VECTOR, {}, "no actions"),
        (VECTOR, specs.DiscreteArray(MAX_ACTIONS + 1), "Offer fewer"),
    ],
)
def test_what_cannot_be_learnt_is_refused_by_name(observation, action, message):
    with pytest.raises(UsageError, match=message):
        EnvSpec.from_dm_env(observation, action)

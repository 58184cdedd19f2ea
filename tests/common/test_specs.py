from collections import namedtuple

import numpy as np
import pytest
from dm_env import specs

from raybow.common.errors import UsageError
from raybow.common.specs.env_spec import MASK, EnvSpec

VECTOR = specs.Array((2,), np.float64)
THREE = specs.DiscreteArray(3)
Pair = namedtuple("Pair", "right left")


def flatten(spec, observation):
    return {entry.name: entry.checked(entry.convert(entry.find(observation))) for entry in spec.entries}


def test_a_lone_array_is_the_observation():
    spec = EnvSpec.from_dm_env(VECTOR, THREE)
    flat = flatten(spec, [1.5, 2.5])
    assert list(flat) == ["observation"]
    assert flat["observation"].dtype == np.float64
    assert not spec.masked


def test_nests_flatten_by_path_and_survive_json():
    cell = specs.BoundedArray((2,), np.int16, [-1, 0], [3, 7])
    spec = EnvSpec.from_dm_env(
        {"b": (cell, VECTOR), "a": Pair(VECTOR, THREE), MASK: specs.Array((3,), int)}, THREE
    )
    spec = EnvSpec.model_validate_json(spec.model_dump_json())
    flat = flatten(spec, {"b": ([1, 2], [3, 4]), "a": Pair([5, 6], 2), MASK: [0, 2, 1]})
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
        flatten(EnvSpec.from_dm_env({"x": VECTOR}, THREE), observation)


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        ({"name": specs.StringArray(())}, THREE, "'name' holds text"),
        ({"cloud": specs.Array((3, -1), float)}, THREE, "'cloud' has the variable"),
        ({"x": (2, 3)}, THREE, "'x.0' is a int"),
        ({"a.b": VECTOR, "a": {"b": VECTOR}}, THREE, "named 'a.b'"),
        ({MASK: specs.Array((3,), bool)}, THREE, "no entry to learn from"),
        ({"x": VECTOR, MASK: specs.Array((4,), bool)}, THREE, "there are 3 actions"),
    ],
)
def test_what_cannot_be_learnt_is_refused_by_name(observation, action, message):
    with pytest.raises(UsageError, match=message):
        EnvSpec.from_dm_env(observation, action)


@pytest.mark.parametrize(
    ("ignore", "left"), [(["a"], ["b", MASK]), (["a.0", MASK], ["a.1", "b"]), ([], ["a.0", "a.1", "b", MASK])]
)
def test_ignored_entries_go_by_their_own_name_or_their_containers(ignore, left):
    observation = {"a": (VECTOR, VECTOR), "b": VECTOR, MASK: specs.Array((3,), bool)}
    assert {entry.name for entry in EnvSpec.from_dm_env(observation, THREE, ignore).entries} == set(left)


def test_ignoring_an_entry_that_does_not_exist_is_refused():
    with pytest.raises(UsageError, match=r"names 'mision'.*Did you mean 'mission'"):
        EnvSpec.from_dm_env({"mission": VECTOR}, THREE, ["mision"])

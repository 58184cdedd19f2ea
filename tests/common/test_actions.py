import itertools
from collections import namedtuple

import numpy as np
import pytest
from dm_env import specs

from raybow.common.errors import UsageError
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.actions import MAX_PARTS, MAX_VALUES, Actions
from raybow.common.specs.env_spec import MASK, EnvSpec

THREE, DIAL = specs.DiscreteArray(3), specs.BoundedArray((), np.float32, -1, 1)
Pair = namedtuple("Pair", "right left")
MIXED = {"a": (THREE, DIAL), "b": specs.BoundedArray((2,), int, 0, 1)}


def multi(*sizes):
    return specs.BoundedArray((len(sizes),), int, 0, np.subtract(sizes, 1))


def decoded(action_spec):
    actions = Actions.from_dm_env(action_spec)
    return [actions.decode(index) for index in range(actions.count)]


def test_scalar_actions_are_the_environments_own():
    actions = decoded(specs.BoundedArray((), np.int8, -2, 2))
    assert actions == [-2, -1, 0, 1, 2]
    assert {type(action) for action in actions} == {np.int8}


def test_a_table_counts_in_row_major_order():
    actions = decoded(specs.BoundedArray((2,), np.int32, [1, 5], [2, 7]))
    assert [tuple(action) for action in actions] == list(itertools.product([1, 2], [5, 6, 7]))


def test_dict_and_tuple_actions_keep_their_container():
    switch = specs.Array((), bool)
    assert decoded((switch, THREE)) == list(itertools.product([False, True], range(3)))
    assert decoded({"on": switch}) == [{"on": False}, {"on": True}]


def test_a_table_ends_at_4096_combinations():
    table, parts = Actions.from_dm_env(multi(64, 64)), Actions.from_dm_env(multi(64, 65))
    assert (table.shape, table.count, parts.shape, parts.count) == ((), 4096, (2,), 129)


def test_a_nest_of_any_depth_comes_back_with_its_dtypes_and_shapes_also_after_json():
    grid = specs.BoundedArray((1, 2), np.float16, 0, [1, 8])
    actions = Actions.from_dm_env(
        {"z": [Pair(THREE, {"x": grid}), DIAL], "a": specs.Array((), bool)}
    ).with_bins(5)
    stored = Actions.model_validate_json(actions.model_dump_json())
    action = stored.decode([1, 2, 4, 1, 0])
    np.testing.assert_equal(action, {"a": True, "z": ((2, {"x": [[1, 2]]}), -1)})
    assert (action["z"][0].left["x"].dtype, type(action["z"][1])) == (np.float16, np.float32)
    assert stored == actions
    assert actions.names == ["a", "z.0.right", "z.0.left.x[0, 0]", "z.0.left.x[0, 1]", "z.1"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("low", "high"), [(-0.3, 0.3), (0.1, 0.7), (0.1, 0.1), (-6e4, 1e-3)])
def test_bins_hold_both_bounds_and_never_pass_them(dtype, low, high):
    spec = specs.BoundedArray((), dtype, low, high)
    values = Actions.from_dm_env(spec).decode(np.arange(21)[:, None])
    assert (values.min(), values.max(), values.dtype) == (spec.minimum, spec.maximum, dtype)
    assert (values[10] == 0) == (low == -high)


@pytest.mark.parametrize(
    ("spec", "numbers"),
    [({"b": THREE, "a": multi(2, 2)}, [7, 0]), ({"b": THREE, "a": DIAL}, [[20, 1], [3, 2]])],
)
def test_a_batch_of_actions_is_the_actions_stacked(spec, numbers):
    actions = Actions.from_dm_env(spec)
    for row, own in enumerate(numbers):
        np.testing.assert_equal(
            {key: x[row] for key, x in actions.decode(numbers).items()}, actions.decode(own)
        )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"arm": specs.BoundedArray((2,), float, 0, [1, np.inf])}, r"'arm\[1\]' is unbounded.*Give it"),
        (specs.BoundedArray((), np.float32, np.finfo("f").min, np.finfo("f").max), "'action' is unbounded"),
        ({"a": {"b": specs.Array((), float)}}, "'a.b' has no bounds"),
        ({}, "no actions"),
        ((THREE, specs.BoundedArray((), np.int64, 0, 2**62)), "'1' is unbounded"),
        ((THREE, specs.BoundedArray((), int, 1, MAX_VALUES)), f"at most {MAX_VALUES:,}. '1' has"),
        (specs.BoundedArray((10**4, 10**4), bool, 0, 1), f"100,000,000 parts.*at most {MAX_PARTS:,}"),
    ],
)
def test_what_cannot_be_learnt_is_refused_by_name_before_any_of_it_is_built(spec, message):
    with pytest.raises(UsageError, match=message):
        Actions.from_dm_env(spec)


@pytest.mark.parametrize(
    ("spec", "mask", "legal"),
    [
        (THREE, np.int8([1, 0, 1]), [0, 2]),
        (THREE, [False, True, False], [1]),
        (multi(2, 3), [0, 1, 1, 0, 1], [3, 5]),
        (multi(2, 3), (np.int8([0, 1]), np.int8([1, 0, 1])), [3, 5]),
        (multi(2, 3), np.array([[1, 0, 0], [0, 0, 1]]), [0, 5]),
        (multi(2, 2), [1, 0, 0, 1], [1]),
        ({"z": THREE, "a": THREE}, {"z": [0, 1, 0], "a": [1, 0, 0]}, [1]),
        (MIXED, [1, 0, 0, 0, 1, 1, 1], [0, 4, 5, 6]),
        (MIXED, {"b": ([0, 1], [1, 1]), "a": ([1, 0, 0], None)}, [0, 4, 5, 6]),
        (MIXED, {"b": [[0, 1], [1, 0]]}, [0, 1, 2, 4, 5]),
    ],
)
def test_a_mask_is_joint_or_per_part_and_in_a_row_or_nested(spec, mask, legal):
    assert np.flatnonzero(MaskFormat(Actions.from_dm_env(spec)).read(mask)).tolist() == legal


@pytest.mark.parametrize(
    ("spec", "mask", "message"),
    [
        (THREE, [1, 0], "has 2 elements, but there are 3.*env.ignore"),
        (THREE, "yes", "no array"),
        (THREE, [0, -np.inf, 0], "holds -inf"),
        (multi(*[4] * 50), [1] * 50, "has 50 elements.*200 values in all, and about 1e30 combinations"),
        (MIXED, {"a": ([1, 1], None)}, "for 'a.0' has 2 elements, but that has 3"),
        (MIXED, {"c": [1, 1, 1, 1]}, "has 'c.0', but the action's discrete arrays are: a.0, b"),
        (MIXED, [1, 1, 1, 1, 0, 0, 0], r"no value of the part 'b\[1\]'.*allow a value"),
        (multi(2, 3), [0, 0, 1, 1, 1], r"no value of the part 'action\[0\]'"),
        (DIAL, [1, 1], "0 discrete part"),
    ],
)
def test_a_mask_that_cannot_be_read_is_refused_with_the_way_out(spec, mask, message):
    with pytest.raises(UsageError, match=message):
        MaskFormat(Actions.from_dm_env(spec)).read(mask)


def test_after_an_episodes_end_an_empty_part_makes_the_whole_mask_unknown():
    masks, rows = MaskFormat(Actions.from_dm_env(MIXED)), np.array([[1, 1, 1, 1, 0, 0, 0], [1] * 7])
    assert masks.read(rows, (2,), np.array([True, False])).sum(axis=1).tolist() == [0, 7]


@pytest.mark.parametrize(
    ("action", "mask", "form", "shape"),
    [
        (multi(2, 2), specs.Array((4,), bool), "joint", (4,)),
        (multi(2, 2), (specs.Array((2,), bool),) * 2, "per part", (4,)),
        (multi(3, 4), specs.Array((7,), bool), "per part", (12,)),
        (multi(70, 70), specs.Array((140,), bool), "per part", (140,)),
        (multi(70, 70), specs.Array((70, 70), bool), "joint", (70, 70)),
    ],
)
def test_the_form_of_an_observations_mask_follows_from_its_spec(action, mask, form, shape):
    spec = EnvSpec.from_dm_env({"x": DIAL, MASK: mask}, action)
    assert (spec.mask_form, {e.name: e.shape for e in spec.entries}) == (form, {"x": (), MASK: shape})


def test_an_ignored_nested_mask_is_an_input_as_in_format_1():
    spec = EnvSpec.from_dm_env({MASK: (specs.Array((2,), bool),) * 2}, multi(2, 2), [MASK])
    assert [entry.name for entry in spec.inputs] == [f"{MASK}.0", f"{MASK}.1"]


@pytest.mark.parametrize("form", ["joint", "per part"])
def test_random_actions_are_all_the_legal_ones(form):
    masks, rng = MaskFormat(Actions.from_dm_env(MIXED).with_bins(2), form), np.random.default_rng(0)
    legal = np.tile(masks.read([1, 0, 1, 0, 1, 1, 1]), (500, 1))
    expected = set(itertools.product([0, 2], [0, 1], [1], [0, 1]))
    assert set(map(tuple, masks.random(rng, legal))) == expected
    everything = np.array(list(np.ndindex(3, 2, 2, 2)))
    assert set(map(tuple, everything[masks.allows(legal[:24], everything)])) == expected

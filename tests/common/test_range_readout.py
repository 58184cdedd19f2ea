"""The readout for continuous parts, with random weights."""

import numpy as np
import pytest
import tensorflow as tf
from dm_env import specs

from raybow.common.networks.heads import HEADS
from raybow.common.networks.readouts.ranges import RangeReadout
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.actions import Actions

SPEC = specs.BoundedArray((), float, -100, 100), specs.DiscreteArray(3), specs.BoundedArray((), int, 5, 2_005)
ACTIONS = Actions.from_dm_env(SPEC).with_bins(None)
FEATURES = np.float32(np.random.default_rng(1).normal(size=(16, 4)))


@pytest.fixture
def readout():
    rng = np.random.default_rng(0)
    return RangeReadout(MaskFormat(ACTIONS), HEADS["scalar"](1), rng, 4, (8,), normed=True)


def returns(readout, actions):
    outputs, shift = readout.expected(FEATURES, None, actions)
    return (0.1 * outputs[:, 0] + shift).numpy()


def test_wide_whole_numbers_are_continuous_unless_a_mask_or_bins_speak_of_single_values():
    declared = Actions.from_dm_env(SPEC)
    assert (ACTIONS.continuous, ACTIONS.count) == ([True, False, True], 45)
    assert declared.with_bins(None, masked=True).sizes == declared.with_bins(21).sizes == [21, 3, 2_001]
    assert Actions.from_dm_env(specs.DiscreteArray(512)).with_bins(None).is_table


@pytest.mark.parametrize("bins", [None, 21])
def test_whole_numbers_beyond_any_table_are_played_within_their_bounds(bins):
    actions = Actions.from_dm_env(specs.BoundedArray((), np.int64, -7, 10**12)).with_bins(bins)
    assert actions.decode([[0], [actions.levels[0] - 1]]).tolist() == [-7, 10**12]


def test_any_action_survives_the_way_to_its_numbers_and_back():
    action = ACTIONS.decode(ACTIONS.encode((0.123456, 2, 1_234)))
    assert action == (pytest.approx(0.123456, abs=1e-6), 2, 1_234)
    assert [ACTIONS.encode(x) for x in ((101, 0, 5), (0, 0, 4), (0, 0, 5.5))] == [None] * 3


def test_each_value_is_the_return_of_that_value_with_the_best_of_the_discrete_parts(readout):
    choice = readout.choose(FEATURES, None)
    forces, switches, units = np.split(choice.values.numpy(), [21, 24], axis=1)
    np.testing.assert_allclose(switches.max(axis=1), returns(readout, choice.actions), atol=1e-5)
    for part, shown, place in ((0, forces, 0), (0, forces, 15), (2, units, 20)):
        actions, tried = choice.actions.numpy(), []
        actions[:, part] = round(place / 20 * (ACTIONS.levels[part] - 1))
        for actions[:, 1] in range(3):
            tried.append(returns(readout, actions))
        np.testing.assert_allclose(shown[:, place], np.max(tried, axis=0), atol=1e-5)


def test_noise_stays_within_the_bounds_and_only_a_forced_value_counts_as_exploring(readout):
    forced, noise = np.full((16, 3), -1, np.int32), np.float32(np.random.default_rng(0).normal(0, 2, (16, 3)))
    forced[0, 2] = 17
    choice = readout.choose(FEATURES, None, forced, noise)
    numbers = choice.actions.numpy()
    assert (numbers[0, 2], choice.explored.numpy().tolist()) == (17, [True] + [False] * 15)
    assert (numbers[:, 0].min(), numbers[:, 0].max()) == (0, ACTIONS.levels[0] - 1)


def test_the_window_closes_in_on_the_proposals_and_changes_neither_them_nor_their_returns(readout):
    before = readout.choose(FEATURES, None).actions
    values, move = (
        returns(readout, before),
        tf.function(lambda: readout.move_window(readout.propose(FEATURES))),
    )
    twins = readout.twin(FEATURES, before, readout.places(before))
    for _ in range(300):
        move()
    assert (readout.window.variables["reach"] < 0.25 * np.take(ACTIONS.levels, [0, 2])).numpy().all()
    after = readout.choose(FEATURES, None).actions
    assert (np.abs(after - before) <= 1e-4 * np.array(ACTIONS.levels)).all()
    np.testing.assert_allclose(returns(readout, before), values, atol=1e-4)
    np.testing.assert_allclose(readout.twin(FEATURES, before, readout.places(before)), twins, atol=1e-4)


@pytest.mark.parametrize(("bias", "expected"), [(-10.0, -4.0), (10.0, None)])
def test_a_target_takes_the_lower_of_the_critic_and_its_twin(readout, bias, expected):
    readout.variables["twin/1/bias"].assign([bias])
    actions = readout.choose(FEATURES, None).actions
    outputs, shift = readout.bootstrapped(FEATURES, None, actions)
    np.testing.assert_allclose(0.1 * outputs[:, 0] + shift, expected or returns(readout, actions), atol=0.05)

import numpy as np
import pytest
import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.heads.hl_gauss import HLGaussHead
from raybow.common.networks.readouts.table import AdvantageReadout
from raybow.learner.losses.hl_gauss import hl_gauss_loss


def points(returns):
    returns = tf.constant(np.float32(returns))[:, None]
    return Distribution(returns, tf.ones_like(returns))


@pytest.fixture(scope="module")
def head():
    """It has seen targets near 1,000, within far wider bounds."""
    head, targets = HLGaussHead(51), points(np.random.default_rng(0).normal(1_000, 3, 64))
    head.bounds.assign([-5_000, 1_500])

    @tf.function
    def follow():
        fitted = -1e3 * tf.abs(head.support() - targets.returns)
        head.follow(targets, fitted, None, tf.ones(64))

    for _ in range(3_000):
        follow()
    return head


def test_atoms_reach_both_bounds_and_crowd_where_the_targets_are(head):
    support = head.support().numpy()
    np.testing.assert_allclose(support[[0, -1]], [-5_000, 1_500], rtol=1e-4)
    assert np.diff(support).min() > 0
    assert (np.abs(support - 1_000) < 10).sum() >= 8


def aimed_at(head, returns):
    logits = tf.zeros([len(returns), 51])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        losses, _ = hl_gauss_loss(head, logits, points(returns))
    return 1 / 51 - tape.gradient(losses, logits).numpy()


def test_the_distribution_that_is_aimed_at_has_the_targets_mean_however_far_out(head):
    returns = [-4_999, -300, 998.2, 1_000, 1_499, 9_000]
    np.testing.assert_allclose(
        aimed_at(head, returns) @ head.support().numpy(), np.minimum(returns, 1_500), atol=0.1
    )


def test_a_target_is_spread_over_several_atoms(head):
    assert (aimed_at(head, [1_000]) > 0.05).sum() >= 3


def test_noise_explores_near_ties_but_neither_poor_nor_illegal_actions(head):
    rows, readout = 1_000, AdvantageReadout(4, head)
    outputs = np.tile(np.float32([*[0] * 51, 0, -0.01, -20, 0]), (rows, 1))
    normal = np.random.default_rng(0).standard_normal((rows, readout.noise_size), np.float32)
    legal, noise = np.tile([True, True, True, False], (rows, 1)), np.sign(normal) * np.abs(normal) ** 0.5
    choice = readout.choose(outputs, legal, np.full(rows, -1, np.int32), tf.constant(noise))
    np.testing.assert_allclose(np.bincount(choice.actions, minlength=4)[:2] / rows, 0.5, atol=0.06)
    assert set(choice.actions.numpy()) == {0, 1}
    np.testing.assert_array_equal(choice.explored, choice.actions == 1)
    assert not readout.choose(outputs, legal).actions.numpy().any()

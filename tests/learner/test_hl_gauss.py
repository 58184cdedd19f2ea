import numpy as np
import pytest
import tensorflow as tf

from raybow.common.networks.heads.base import Distribution
from raybow.common.networks.heads.hl_gauss import HLGaussHead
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


def test_the_distribution_that_is_aimed_at_has_the_targets_mean_however_far_out(head):
    returns, logits = [-4_999, -300, 998.2, 1_000, 1_499, 9_000], tf.zeros([6, 51])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        losses, _ = hl_gauss_loss(head, logits, points(returns))
    aimed_at = 1 / 51 - tape.gradient(losses, logits).numpy()
    np.testing.assert_allclose(aimed_at @ head.support().numpy(), np.minimum(returns, 1_500), atol=0.1)

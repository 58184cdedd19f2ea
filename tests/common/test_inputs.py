import numpy as np
import pytest
import tensorflow as tf
from dm_env import specs

from raybow.common.networks import moments
from raybow.common.networks.inputs import Input
from raybow.common.networks.network import Network
from toolbox import architecture

FLOAT32_MAX = float(np.finfo(np.float32).max)


def prepared(spec, *batches):
    """The function from a list of values to their features, once the input has adapted to the batches."""
    (entry,) = architecture(spec).spec.entries
    to = Input(entry, 1, spatial=True, revision=2, categories=0)
    for batch in batches:
        to.adapt(np.asarray(batch, entry.dtype)[:, None])
    return lambda values: to(tf.constant(np.asarray(values, entry.dtype)[:, None])).numpy()


def learnt(*samples):
    state = moments.Moments(np.zeros(1), np.ones(1), np.zeros(1))
    for sample in samples:
        state = moments.updated(state, np.asarray(sample, float)[:, None])
    return state.mean.item(), state.deviation.item()


def with_sentinels(rng, readings, sentinels, share):
    return np.where(rng.random(len(readings)) < share, rng.choice(sentinels, len(readings)), readings)


@pytest.mark.parametrize(
    ("sentinels", "share"),
    [
        ([9999], 0.05),
        ([-9999, 1e6, FLOAT32_MAX], 0.15),
        ([1.7e308], 0.002),
        ([9999], 0.8),
        ([9998, 9999], 0.1),
    ],
)
def test_sentinels_move_neither_the_mean_nor_the_deviation(sentinels, share):
    rng = np.random.default_rng(0)
    samples = [with_sentinels(rng, rng.normal(3, 0.5, 500), sentinels, share) for _ in range(20)]
    np.testing.assert_allclose(learnt(*samples), [3, 0.5], rtol=0.05)


def test_a_sentinel_that_came_before_any_real_change_is_forgotten():
    idle, working = [0] * 95 + [FLOAT32_MAX] * 5, [0, 1] * 48 + [FLOAT32_MAX] * 4
    assert learnt(idle, idle, working, idle) == pytest.approx((0.25, np.sqrt(3 / 16)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(3, 1.5, 500),
        lambda rng: 1000 * rng.integers(2, size=500) + rng.normal(size=500),
        lambda rng: 1000.0 * (rng.random(500) < 0.02),
        lambda rng: (rng.random(500) < 0.1) + rng.normal(0, 1e-4, 500),
    ],
    ids=["heavy tail", "two clusters", "rare event", "noisy flag"],
)
def test_other_values_get_their_plain_moments(draw):
    rng = np.random.default_rng(0)
    samples = [draw(rng) for _ in range(20)]
    mean, deviation = learnt(*samples)
    assert (mean, deviation) == (
        pytest.approx(np.mean(samples), rel=0.1),
        pytest.approx(np.std(samples), rel=0.35),
    )


def test_readings_that_move_far_away_for_good_are_followed():
    before, after = np.linspace(0, 1, 100), np.linspace(5000, 5001, 100)
    assert learnt(before, *[after] * 9)[0] == pytest.approx(4500.5)


def test_far_values_stay_finite_and_keep_their_order():
    features = prepared(specs.Array((), np.float32), [0, 1] * 50)(
        [-FLOAT32_MAX, 0, 1, 10, 20, 900, 2e4, 1e5, FLOAT32_MAX]
    )
    assert (np.diff(features.ravel()) > 0.5).all()
    assert np.abs(features).max() < 21


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.int64, 17 * 10**11)])
def test_a_large_offset_costs_no_digits(dtype, offset):
    values = [offset - 30, offset + 30]
    np.testing.assert_allclose(prepared(specs.Array((), dtype), values * 50)(values).ravel(), [-1, 1])


@pytest.mark.parametrize("side", [5, 20, 64])
@pytest.mark.parametrize("wall", [0, 255])
def test_small_codes_on_a_board_of_bytes_are_told_apart(side, wall):
    boards = np.zeros((3, side, side, 1), np.uint8)
    boards[:, 0], boards[:, 2, 2, 0] = wall, [0, 1, 2]
    features = prepared(specs.Array(boards.shape[1:], np.uint8), boards)(boards)
    assert (np.diff(features[:, 2, 2, 0]) > 0.3).all()
    assert wall == 0 or features[0, 0, 0, 0] > features[2, 2, 2, 0] + 0.3


def test_a_picture_is_divided_by_255():
    pictures = np.random.default_rng(0).integers(20, 200, (8, 40, 40, 3))
    features = prepared(specs.Array((40, 40, 3), np.uint8), pictures)(pictures)
    np.testing.assert_allclose(features, pictures / 255, rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3), (4, 9), (37, 43), (64, 64), (84, 84), (131, 259)])
def test_every_pixel_reaches_the_features(shape):
    network = Network(architecture(specs.Array((*shape, 1), np.float32), network__hidden=[4]))
    images = tf.constant(np.random.default_rng(0).normal(size=(4, 1, *shape, 1)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(images)
        total = tf.reduce_sum(network.torso(network.prepare({"observation": images})))
    assert tape.gradient(total, images).numpy().any(axis=0).all()


def test_a_small_board_keeps_its_cells():
    assert Network(architecture(specs.Array((3, 3, 2), bool))).torso.features == 3 * 3 * 16

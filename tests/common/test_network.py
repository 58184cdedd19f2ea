import numpy as np
import pytest
import tensorflow as tf
from dm_env import specs

from raybow.common.errors import UsageError
from raybow.common.networks.architecture import as_image, natural_torso
from raybow.common.networks.inputs import Input
from raybow.common.networks.layers import Convolution, Dense, PatchConvolution, centred
from raybow.common.networks.network import Network
from raybow.common.networks.residual import AdaptivePooling, NormedConvolution
from raybow.common.policy import Policy
from toolbox import architecture

RNG = np.random.default_rng(0)
VECTOR = specs.Array((4,), np.float32)


def entry(spec):
    return architecture(spec).spec.entries[0]


@pytest.mark.parametrize(
    ("shape", "torso", "size"),
    [
        ((), "mlp", None),
        ((10, 5), "mlp", None),
        ((1, 1, 9), "mlp", None),
        ((10, 10, 4), "minatar", (10, 10)),
        ((10, 10, 10), "minatar", (10, 10)),
        ((3, 7, 9), "minatar", (7, 9)),
        ((84, 84), "nature", (84, 84)),
        ((3, 64, 48), "nature", (64, 48)),
        ((4, 40, 50, 3), "nature", (40, 50)),
        ((480, 640, 3), "nature", (120, 128)),
    ],
)
def test_the_torso_follows_from_the_shape(shape, torso, size):
    spec = specs.Array(shape, np.uint8)
    image = as_image(entry(spec))
    assert (natural_torso(entry(spec)), image and image.size) == (torso, size)
    policy = Policy(Network(architecture(spec, network__hidden=[8], env__frame_stack=2)))
    assert policy.q_values(np.ones(shape, np.uint8)).shape == (3,)


def test_channels_first_and_last_give_the_same_input():
    pixels = RNG.integers(0, 256, (2, 1, 3, 38, 39), np.uint8)
    first, last = (
        Input(entry(specs.Array(x.shape[2:], np.uint8)), 1, spatial=True, revision=2, categories=0)(
            tf.constant(x)
        )
        for x in (pixels, np.moveaxis(pixels, 2, -1))
    )
    np.testing.assert_array_equal(first, last)
    np.testing.assert_allclose(last, np.moveaxis(pixels[:, 0], 1, -1) / 255, rtol=1e-6)


def test_numbers_of_any_scale_are_standardised_and_a_constant_stays_zero():
    prepared = Input(entry(VECTOR), 1, spatial=False, revision=2, categories=0)
    for _ in range(5):
        frames = np.float32([5_000, 0, 1e-4, 777.7] + RNG.normal(size=(500, 1, 4)) * [3_000, 1, 1e-6, 0])
        prepared.adapt(frames)
    np.testing.assert_allclose(np.mean(prepared(frames), axis=0), 0, atol=0.15)
    np.testing.assert_allclose(np.std(prepared(frames), axis=0), [1, 1, 1, 0], atol=0.15)


def test_small_integers_are_one_hot_too():
    prepared = Input(
        entry(specs.BoundedArray((2,), np.int64, -1, 1)), 1, spatial=False, revision=2, categories=3
    )
    np.testing.assert_array_equal(prepared(tf.constant([[[-1, 1]]], tf.int64))[0], [-1, 1, 1, 0, 0, 0, 0, 1])


def test_the_papers_network_has_the_papers_layers():
    pixels = specs.Array((84, 84), np.uint8)
    network = Network(architecture(pixels, 6, env__frame_stack=4, network__hidden=[512]))
    shapes = [tuple(v.shape) for name, v in network.variables.items() if name.endswith("kernel")]
    assert shapes == [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 7 * 51)]


def test_a_torso_that_does_not_fit_is_refused():
    with pytest.raises(UsageError, match=r"network.torso is 'nature'.*observation \(4,\)"):
        architecture(VECTOR, network__torso="nature")


@pytest.mark.parametrize("jit", [False, True])
def test_patches_give_the_values_and_gradients_of_a_convolution(jit):
    x = tf.constant(RNG.normal(size=(4, 6, 7, 3)), tf.float32)

    def outcome(kind):
        layer = kind(np.random.default_rng(1), (6, 7, 3), 5, 3, 1)

        @tf.function(jit_compile=jit, autograph=False)
        def run():
            with tf.GradientTape() as tape:
                y = layer(x)
                loss = tf.reduce_sum(y**2)
            return y, *tape.gradient(loss, list(layer.variables.values()))

        return run()

    for ours, plain in zip(outcome(PatchConvolution), outcome(Convolution), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("jit", [False, True])
def test_a_centred_grid_is_the_grid_rolled_to_its_marked_cell(jit):
    cells = list(np.ndindex(4, 5))
    grids = np.float32(RNG.random((len(cells), 4, 5, 3)))
    for grid, cell in zip(grids, cells, strict=True):
        grid[*cell, 1] = 2
    rolled, places = tf.function(lambda x: centred(x, 1), jit_compile=jit, autograph=False)(grids)
    for grid, (row, column), seen, place in zip(grids, cells, rolled, places, strict=True):
        np.testing.assert_array_equal(seen, np.roll(grid, (2 - row, 2 - column), (0, 1)))
        assert np.flatnonzero(place).tolist() == [row, 4 + column]


def test_a_stack_is_centred_on_its_newest_frame():
    grid = specs.Array((5, 5, 2), bool)
    torso = Network(architecture(grid, env__frame_stack=2, network__centre_channel=1)).torso
    x = np.zeros((1, 5, 5, 4), np.float32)
    x[0, 0, 0, 1] = x[0, 3, 1, 3] = 1
    assert np.flatnonzero(torso({"observation": x})[0, -10:]).tolist() == [3, 5 + 1]


@pytest.mark.parametrize(
    ("spec", "reason"), [(VECTOR, "no entry has"), (specs.Array((2, 6, 6), bool), "only 2 channel")]
)
def test_a_centre_channel_that_does_not_exist_is_refused(spec, reason):
    with pytest.raises(UsageError, match=f"network.centre_channel is 2, but .*{reason}"):
        architecture(spec, network__centre_channel=2, env__frame_stack=4)


def test_noise_is_factorised_whether_shared_or_per_row():
    layer = Dense(RNG, 4, 3, noise_scale=0.5)
    x, noise = np.float32(RNG.normal(size=(2, 4))), np.float32(RNG.normal(size=7))
    kernel, bias = layer.variables["kernel"].numpy(), layer.variables["bias"].numpy()
    expected = x @ (kernel + 0.25 * np.outer(noise[:4], noise[4:])) + bias + 0.25 * noise[4:]
    for drawn in (noise, np.stack([noise, noise])):
        np.testing.assert_allclose(layer.with_noise(tf.constant(drawn))(tf.constant(x)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("switch", "name", "shape"),
    [
        ("agent__noisy", "head/kernel_sigma", None),
        ("network__layer_norm", "hidden0/norm/scale", None),
        ("agent__dueling", "head/bias", (3 * 51,)),
        ("agent__head", "head/bias", (4,)),
    ],
)
def test_each_switch_takes_its_part_out(switch, name, shape):
    values = ("categorical", "scalar") if switch == "agent__head" else (True, False)
    on, off = (Network(architecture(VECTOR, **{switch: value})).saver.to_arrays() for value in values)
    assert on[name].shape != shape
    assert (off[name].shape if name in off else None) == shape


def test_a_policy_stacks_frames_itself_and_takes_whole_stacks_too():
    policy = Policy(Network(architecture(VECTOR, env__frame_stack=3)))
    a, b = RNG.normal(size=(2, 4))
    policy.act(a)
    np.testing.assert_array_equal(policy.q_values(b), policy.q_values(np.stack([a, a, b])))
    policy.reset()
    np.testing.assert_array_equal(policy.q_values(b), policy.q_values(np.stack([b, b, b])))
    with pytest.raises(UsageError, match=r"shape \(5,\)"):
        policy.act(np.zeros(5))


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_a_normed_kernel_has_a_largest_singular_value_of_one(scale):
    layer = NormedConvolution(RNG, (5, 5, 64), 64, 3, 1)
    layer.variables["kernel"].assign(scale * layer.variables["kernel"])
    assert np.linalg.norm(np.reshape(layer.kernel(), (-1, 64)), 2) == pytest.approx(1, abs=0.01)


def test_adaptive_pooling_takes_the_maximum_of_each_overlapping_cell():
    x, spans = np.float32(RNG.normal(size=(2, 11, 4, 3))), [(0, 2), (1, 4), (3, 6), (5, 8), (7, 10), (9, 11)]
    expected = np.stack([x[:, start:stop].max(axis=1) for start, stop in spans], axis=1)
    np.testing.assert_array_equal(AdaptivePooling(RNG, x.shape[1:], 6)(x), expected)

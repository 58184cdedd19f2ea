import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from raybow.learner.projection import project_distribution

QUICK = settings(max_examples=60, derandomize=True, database=None, deadline=None)
SUPPORTS, WEIGHTS, TARGET = [[2.5, -4.0, 1.0]], [[0.5, 0.2, 0.3]], [1.0, 2.0, 3.0]
PROJECTED = [[0.5, 0.25, 0.25]]


def oracle(supports, weights, target):
    """Target atom j takes from each source atom the height there of a tent that peaks at j."""
    tents = [np.interp(supports, target, peak) for peak in np.eye(len(target))]
    return np.stack([(tent * weights).sum(axis=1) for tent in tents], axis=1)


@st.composite
def problems(draw):
    """Supports, weights and a target, in float32, at scales from 1e-6 to 1e7."""
    shape = draw(st.integers(1, 3)), draw(st.integers(2, 51))
    scale, low = 10 ** draw(st.floats(-6, 7)), draw(st.floats(-20, 20))
    target = scale * np.linspace(low, low + 1, shape[1])
    supports = scale * (low + draw(arrays(float, shape, elements=st.floats(-0.5, 1.5))))
    weights = draw(arrays(float, shape, elements=st.floats(0.01, 1)))
    weights /= weights.sum(axis=1, keepdims=True)
    return [x.astype(np.float32) for x in (supports, weights, target)]


@QUICK
@given(problems())
def test_matches_the_oracle_and_keeps_the_mass(problem):
    projected = project_distribution(*problem, validate_args=True).numpy()
    np.testing.assert_allclose(projected, oracle(*problem), atol=1e-5)
    np.testing.assert_allclose(projected.sum(axis=1), 1, atol=1e-5)
    assert (projected >= 0).all()


@QUICK
@given(problems(), st.data())
def test_atoms_that_land_on_target_atoms_move_whole(problem, data):
    _, weights, target = problem
    order = data.draw(st.permutations(range(len(target))))
    supports = np.broadcast_to(target[order], weights.shape)
    np.testing.assert_array_equal(project_distribution(supports, weights[:, order], target), weights)


def test_in_an_xla_loop_with_a_changing_target():
    rng = np.random.default_rng(0)
    scales = np.float32([1e-6, 1, 1e7])
    supports = rng.normal(0, 8, (3, 4, 51)).astype(np.float32) * scales[:, None, None]
    targets = np.linspace(-10, 10, 51, dtype=np.float32) * scales[:, None]
    weights = rng.dirichlet(np.ones(51), 4).astype(np.float32)

    @tf.function(jit_compile=True)
    def project_all(supports, targets):
        return tf.map_fn(
            lambda x: project_distribution(x[0], weights, x[1]),
            (supports, targets),
            fn_output_signature=tf.float32,
        )

    expected = [oracle(s, weights, t) for s, t in zip(supports, targets, strict=True)]
    np.testing.assert_allclose(project_all(supports, targets), expected, atol=1e-6)


def test_takes_integers_float64_and_a_single_atom():
    projected = project_distribution([[0, 3]], np.array([[0.25, 0.75]]), [0, 4])
    np.testing.assert_array_equal(projected, np.array([[0.4375, 0.5625]]), strict=True)
    assert project_distribution([[7.0]], [[1.0]], [2.0], validate_args=True).numpy().tolist() == [[1]]


def test_a_nan_atom_is_not_hidden():
    assert np.isnan(project_distribution([[np.nan, 1.0]], [[0.5, 0.5]], [0.0, 1.0])).any()


SHAPE_FAULTS = [
    ([[0.5, 0.5]], TARGET, "are incompatible"),
    (WEIGHTS * 2, TARGET, "are incompatible"),
    (WEIGHTS, [1.0, 2.0], "are incompatible"),
    (WEIGHTS, 1.0, "Index out of range"),
    (WEIGHTS, [TARGET], "out of bounds"),
]
BAD_TARGETS = [[3.0, 2.0, 1.0], [1.0, 1.0, 1.0], [1.0, 2.0, 4.0], [1e-6, 2e-6, 4e-6]]


@pytest.mark.parametrize(("weights", "target", "message"), SHAPE_FAULTS)
def test_known_shapes_must_fit(weights, target, message):
    with pytest.raises(ValueError, match=message):
        project_distribution(SUPPORTS, weights, target)


def run_with_unknown_shapes(*values, validate_args):
    with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
        inputs = [tf.compat.v1.placeholder(tf.float32) for _ in values]
        projected = project_distribution(*inputs, validate_args=validate_args)
        return sess.run(projected, dict(zip(inputs, values, strict=True)))


@pytest.mark.parametrize("validate_args", [False, True])
def test_shapes_may_be_unknown(validate_args):
    projected = run_with_unknown_shapes(SUPPORTS, WEIGHTS, TARGET, validate_args=validate_args)
    np.testing.assert_allclose(projected, PROJECTED)


@pytest.mark.parametrize(
    ("weights", "target"), [fault[:2] for fault in SHAPE_FAULTS] + [(WEIGHTS, t) for t in BAD_TARGETS]
)
def test_unknown_shapes_are_validated_when_run(weights, target):
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        run_with_unknown_shapes(SUPPORTS, weights, target, validate_args=True)


@pytest.mark.parametrize("target", BAD_TARGETS)
def test_a_bad_target_is_refused_in_every_mode(target):
    def project(target=target):
        return project_distribution(SUPPORTS, WEIGHTS, target, validate_args=True)

    with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
        projected = project()
        with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
            sess.run(projected)
    for attempt in (
        project,
        lambda: tf.function(project)(tf.constant(target)),
        tf.function(project, jit_compile=True),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
            attempt()


def test_under_xla_a_bad_target_that_is_no_constant_gives_nan():
    project = tf.function(lambda t: project_distribution(SUPPORTS, WEIGHTS, t, True), jit_compile=True)
    np.testing.assert_allclose(project(tf.constant(TARGET)), PROJECTED)
    assert np.isnan(project(tf.constant([1.0, 2.0, 4.0]))).all()

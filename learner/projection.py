"""The categorical projection: equation 7 of Bellemare, Dabney and Munos (2017)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

# The share of the mean gap between target atoms by which one gap may differ, on top of rounding.
_GAP_TOLERANCE = 1e-3


def project_distribution(
    supports: Any, weights: Any, target_support: Any, validate_args: bool = False
) -> tf.Tensor:
    """Moves each atom's weight to the two target atoms around it, in proportion to how near they are.

    Args:
        supports: `[batch, atoms]`, where the source atoms lie. Any order; those outside the target count
            as lying on its nearer end.
        weights: `[batch, atoms]`, their masses. The result has this dtype.
        target_support: `[atoms]`, increasing and evenly spaced.
        validate_args: also check what is only known at run time, that is, the target's values and any
            unknown shapes. XLA drops assertions, so there a fault makes the result NaN instead.

    Returns:
        `[batch, atoms]`, the masses on `target_support`. Each row keeps its sum.

    Raises:
        ValueError: known shapes do not fit.
        tf.errors.InvalidArgumentError: a check of `validate_args` failed.
    """
    weights = tf.convert_to_tensor(weights)
    if not weights.dtype.is_floating:
        weights = tf.cast(weights, tf.float32)
    supports, target = (
        tf.cast(tf.convert_to_tensor(x, dtype_hint=weights.dtype), weights.dtype)
        for x in (supports, target_support)
    )
    shape = _static_shape(supports.shape, weights.shape, target.shape)
    project = _validate_and_project if validate_args else _project
    projected = project(supports, weights, target)
    projected.set_shape(shape)
    return projected


def _project(supports: tf.Tensor, weights: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    # Two scattered shares per atom cost less than the equation's [batch, atoms, atoms] sum.
    batch, atoms = tf.shape(weights)[0], tf.size(target)
    v_min, v_max = target[0], target[-1]
    supports = tf.clip_by_value(supports, v_min, v_max)
    position = tf.math.divide_no_nan(supports - v_min, v_max - v_min) * tf.cast(atoms - 1, target.dtype)
    lower = tf.clip_by_value(tf.cast(position, tf.int32), 0, atoms - 1)
    upper = tf.minimum(lower + 1, atoms - 1)

    # The shares come from the neighbours' own values, not from `position`, which is rounded. An atom that
    # lands on a target atom so gives it everything, at any scale and offset.
    z_lower, z_upper = tf.gather(target, lower), tf.gather(target, upper)
    gap = tf.where(upper > lower, z_upper - z_lower, tf.ones([], target.dtype))
    to_upper = weights * tf.clip_by_value((supports - z_lower) / gap, 0.0, 1.0)

    row_start = tf.range(batch)[:, None] * atoms
    masses = tf.math.unsorted_segment_sum(weights - to_upper, row_start + lower, batch * atoms)
    masses += tf.math.unsorted_segment_sum(to_upper, row_start + upper, batch * atoms)
    return tf.reshape(masses, [batch, atoms])


def _static_shape(
    supports: tf.TensorShape, weights: tf.TensorShape, target: tf.TensorShape
) -> tf.TensorShape:
    """What is known of the result's shape, once the known parts of the three are found to fit."""
    if target.rank == 0:
        raise ValueError("Index out of range: target_support is a scalar, but must be a vector of atoms.")
    if target.rank not in (None, 1):
        raise ValueError(f"The rank of target_support is out of bounds: it must be [atoms], not {target}.")
    if not supports.is_compatible_with(weights):
        raise ValueError(
            f"The shapes of supports, {supports}, and weights, {weights}, are incompatible: "
            "both must be [batch, atoms]."
        )
    source = supports.merge_with(weights)
    expected = tf.TensorShape([None]).concatenate(target.with_rank(1))
    if not source.is_compatible_with(expected):
        raise ValueError(
            f"The shapes of supports, {source}, and target_support, {target}, are incompatible: "
            "they must be [batch, atoms] and [atoms], with the same number of atoms."
        )
    return source.merge_with(expected)


def _validate_and_project(supports: tf.Tensor, weights: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    checks: dict[str, Callable[[], tf.Tensor]] = {
        "target_support must be a vector": lambda: tf.equal(tf.rank(target), 1),
        "supports and weights must be [batch, atoms]": lambda: (
            tf.equal(tf.rank(supports), 2) & tf.equal(tf.rank(weights), 2)
        ),
        "supports, weights and target_support must agree in batch and atoms": lambda: (
            tf.reduce_all(tf.equal(tf.shape(supports), tf.shape(weights)))
            & tf.equal(tf.shape(supports)[1], tf.size(target))
        ),
        "target_support must be increasing and evenly spaced": lambda: _is_even_grid(target),
    }
    valid = tf.constant(True)
    previous: list[tf.Operation | None] = []
    for rule, check in checks.items():
        # In turn, since each check would fail in TensorFlow's words on what the one before refuses.
        with tf.control_dependencies(previous):
            holds = check()
            previous = [_assert(holds, rule)]
        valid &= holds
    with tf.control_dependencies(previous):
        return tf.where(valid, _project(supports, weights, target), tf.constant(np.nan, weights.dtype))


def _is_even_grid(target: tf.Tensor) -> tf.Tensor:
    # A constant is judged while a function is traced: the only moment at which one for XLA can raise.
    if not tf.executing_eagerly() and tf.compat.v1.executing_eagerly_outside_functions():
        constant = tf.get_static_value(target)
        if constant is not None:
            with tf.init_scope():
                return _is_even_grid(tf.constant(constant))
    gaps = target[1:] - target[:-1]
    mean_gap = tf.reduce_mean(gaps)
    epsilon = float(tf.experimental.numpy.finfo(target.dtype).eps)
    tolerance = _GAP_TOLERANCE * mean_gap + 4 * epsilon * tf.reduce_max(tf.abs(target))
    return tf.reduce_all((gaps > 0) & (tf.abs(gaps - mean_gap) <= tolerance))


def _assert(holds: tf.Tensor, rule: str) -> tf.Operation | None:
    # A session's caller expects the error from `run`, not while the graph is built.
    if tf.compat.v1.executing_eagerly_outside_functions():
        known = tf.get_static_value(holds)
        if known is not None and not known:
            raise tf.errors.InvalidArgumentError(None, None, f"assertion failed: {rule}.")
    return tf.debugging.Assert(holds, [rule])

"""The readout for many parts, with random weights, against a search over all actions."""

import numpy as np
import pytest
import tensorflow as tf
from dm_env import specs

from raybow.common.networks.heads import HEADS
from raybow.common.networks.readouts.parts import PartsReadout
from raybow.common.networks.readouts.rounds import rounds_of
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.actions import Actions

DIAL = specs.BoundedArray((), float, -1, 1)


def masks_for(sizes, form=None):
    """A continuous part of 3 bins stands between the first part and the others."""
    first, *rest = (specs.DiscreteArray(size) for size in sizes)
    return MaskFormat(Actions.from_dm_env((first, DIAL, rest)).with_bins(3), form)


def random_readout(masks, rng):
    readout = PartsReadout(masks, HEADS["scalar"](1), rng)
    for name, variable in readout.variables.items():
        variable.assign(rng.normal(0, 0.1 if "scale" in name else 0.5, variable.shape))
    return readout


# With nine discrete parts some share a round, and those of 2 values leave a slot empty beside those of 3.
@pytest.mark.parametrize(
    ("sizes", "form"),
    [([3, 2, 4], None), ([3, 2, 4], "per part"), ([3, 2, 4], "joint"), ([3] + [2] * 8, "per part")],
)
def test_the_choice_is_the_best_legal_action_and_each_value_that_of_its_best_completion(sizes, form):
    masks, rng = masks_for(sizes, form), np.random.default_rng(0)
    readout, actions = random_readout(masks, rng), np.int32(list(np.ndindex(*masks.actions.sizes)))
    for _ in range(3):
        mask = np.ones(masks.size, bool) if form is None else rng.random(masks.size) < 0.5
        mask[masks.starts if form == "per part" else 0] = True
        rows = np.tile(mask, (len(actions), 1))
        outputs = tf.tile(np.float32(rng.normal(size=(1, readout.size))), [len(actions), 1])
        legal = form and tf.constant(rows)
        state, shift = readout.expected(outputs, legal, actions)
        values = np.where(masks.allows(rows, actions), state[:, 0] * 0.1 + shift, -np.inf)

        choice = readout.choose(outputs, legal)
        best = actions[values.argmax()]
        np.testing.assert_array_equal(choice.actions[0], best)
        by_part = np.split(choice.legal_values[0], np.cumsum(masks.actions.sizes)[:-1])
        assert [np.argmax(part) for part in by_part] == best.tolist()
        np.testing.assert_allclose([np.max(part) for part in by_part], values.max(), atol=1e-5)
        for value in set(actions[np.isfinite(values), 0]):
            assert by_part[0][value] == pytest.approx(values[actions[:, 0] == value].max(), abs=1e-5)
        regrets = readout.regret(outputs, legal, actions).numpy()[np.isfinite(values)]
        np.testing.assert_allclose(regrets, values.max() - values[np.isfinite(values)], atol=1e-4)


def test_free_parts_answer_the_forced_ones_and_a_forced_value_that_has_become_illegal_is_dropped():
    masks, rng = masks_for([3, 3], "joint"), np.random.default_rng(0)
    readout, diagonal = (
        random_readout(masks, rng),
        tf.constant(np.tile(np.eye(3, dtype=bool).ravel(), (4, 1))),
    )
    outputs = tf.tile(np.float32(rng.normal(size=(1, readout.size))), [4, 1])
    choice = readout.choose(
        outputs, diagonal, tf.constant([[0, -1, -1], [1, -1, 2], [2, -1, -1], [-1, -1, -1]])
    )
    assert choice.actions.numpy()[:3, [0, 2]].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert choice.explored.numpy().tolist() == [job != choice.actions[3, 0] for job in range(3)] + [False]


@pytest.mark.parametrize("sizes", [[2] * 4095, [4000] + [2] * 1000, list(range(2, 400))])
def test_the_size_follows_the_sum_of_the_parts_and_the_rounds_stay_few(sizes):
    masks = masks_for(sizes)
    rounds = rounds_of(masks)
    assert sorted(part for each in rounds for part in each.parts) == list(range(len(sizes) + 1))
    assert len(rounds) <= 11
    assert sum(each.size for each in rounds) <= 2 * sum(sizes)

import numpy as np
import pytest
import tensorflow as tf
from memory_envs import Busy

from raybow.actors.protocol import ActOrder
from raybow.common.item_kinds import item_kind
from raybow.common.networks.cores import History
from raybow.common.networks.network import Network
from raybow.learner.rainbow import Rainbow
from raybow.learner.sequence_objective import SequenceObjective
from raybow.runtime.backend import InlineRemote, share_inline
from raybow.runtime.builders import build_worker
from raybow.settings.resolve import resolve

SETTINGS = {
    "network.memory": 7,
    "network.hidden": [8],
    "env.frame_stack": 2,
    "agent.sequence_steps": 8,
    "agent.sequence_period_steps": 1,
    "actors.envs_per_actor": 2,
    "actors.chunk_steps": 40,
}


@pytest.fixture(scope="module")
def played():
    """An untrained network, and the sequences of an actor that explored with it."""
    plan, chunks = resolve(None, Busy, SETTINGS), []
    actor, kind = (
        build_worker(plan, ("actor", 0, 0), share_inline, inline=True),
        item_kind(plan.config, plan.spec),
    )
    actor.connect({0: InlineRemote(lambda _, chunk, priorities: chunks.append(chunk))})
    while not chunks:
        actor.act(ActOrder(10_000, 20_000, None))
    return Network(plan.architecture, plan.config.seed), kind.batch.of(chunks[0].spelt_out(kind.spec))


def test_the_state_in_learning_equals_the_state_in_acting(played):
    network, x = played
    within = np.flatnonzero(x.first[:, 0] == 0)
    # Sequences that start within an episode hold the actor's state there. Earlier ones run up to that place.
    compared = across_an_end = 0
    for row in within:
        found = (x.s["board"][:, 1:] == x.s["board"][row, 0]).all(axis=(2, 3, 4, 5))
        for earlier, steps in np.add(np.argwhere(found), [0, 1]):
            part = slice(earlier, earlier + 1), slice(steps)
            history = History(x.state[part[0]], tf.constant(x.first[part] > 0), x.previous_action[part])
            outputs = network.with_noise(None)({k: tf.constant(v[part][0]) for k, v in x.s.items()}, history)
            np.testing.assert_allclose(outputs.state[0], x.state[row], atol=1e-5)
            compared, across_an_end = compared + 1, across_an_end + x.first[part][0, 1:].any()
    assert compared > across_an_end > 0
    assert np.abs(x.state[within]).max(axis=1).min() > 0.01


def loss(network, items, cut_returns=False):
    items, apply = tf.nest.map_structure(tf.constant, items), network.with_noise(None)
    rainbow, objective = Rainbow(network, network, True, cut_returns), SequenceObjective()
    return objective.loss(
        rainbow, apply, items, tf.ones(len(items.state)), objective.target_pass(apply, items)
    )


def test_only_the_steps_to_learn_from_count_in_the_loss_and_the_priority(played):
    network, x = played
    x = tf.nest.map_structure(lambda each: each[::4], x)
    unused = np.pad(x.learnt == 0, [(0, 0), (0, 2)]) & (x.first[:, 1:] == 1)
    unused[x.first[:, 0] == 0, :2] = True
    assert unused.any(axis=1).mean() > 0.5
    plain, spoilt = loss(network, x), loss(network, x._replace(r_t=np.where(unused, np.float32(-1), x.r_t)))
    assert plain.mean == spoilt.mean
    np.testing.assert_array_equal(plain.priorities, spoilt.priorities)

    # The other steps keep a trace of weight, since one that is left out would end the returns before it.
    alone = x.learnt * np.transpose(
        [loss(network, x._replace(learnt=x.learnt * t)).priorities for t in np.eye(8) + 1e-9]
    )
    expected = 0.9 * alone.max(axis=1) + 0.1 * alone.sum(axis=1) / x.learnt.sum(axis=1)
    np.testing.assert_allclose(plain.priorities, expected, rtol=1e-5)

    left_out = x._replace(learnt=x.learnt * (np.arange(8) != 5))
    spoilt = left_out._replace(r_t=np.where(np.arange(10) == 5, np.float32(-1), x.r_t))
    assert loss(network, left_out).mean == loss(network, spoilt).mean


@pytest.mark.parametrize("cut_returns", [False, True])
def test_the_targets_are_naive_n_step_returns_which_end_at_an_action_that_is_no_longer_greedy(
    played, cut_returns
):
    network, x = played
    history = History(x.state, tf.constant(x.first > 0), x.previous_action)
    stacks = {name: tf.constant(each.reshape(-1, *each.shape[2:])) for name, each in x.s.items()}
    values = (
        network.head.means(network.with_noise(None)(stacks, history).head).numpy().reshape(*x.first.shape, -1)
    )
    values = np.where(x.s["action_mask"][:, :, -1], values, -np.inf)
    targets = loss(network, x, cut_returns).targets
    means, lengths = (
        np.reshape(tf.reduce_sum(targets.returns * targets.probabilities, 1), x.learnt.shape),
        set(),
    )
    for row, start in np.argwhere(x.learnt):
        total, weight, end = 0.0, 1.0, start
        while end < start + 3 and not x.first[row, end + 1]:
            trails = values[row, end].max() - values[row, end, x.previous_action[row, end + 1]] > 0.01
            if cut_returns and trails and end > start:
                lengths.add(end - start)
                break
            total, weight, end = total + weight * x.r_t[row, end], weight * x.discount_t[row, end], end + 1
        assert means[row, start] == pytest.approx(total + weight * values[row, end].max(), abs=1e-5)
    assert lengths == ({1, 2} if cut_returns else set())

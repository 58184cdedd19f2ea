import numpy as np
import pytest
import tensorflow as tf
from dm_env import specs

from raybow.common.config import AgentConfig
from raybow.common.networks.network import Network, Outputs
from raybow.common.transitions import Transitions
from raybow.learner.blocks import Block, BlockRunner
from raybow.learner.rainbow import Rainbow
from raybow.learner.split_step import SplitStep
from raybow.learner.step import Batch, GradientStep
from raybow.learner.support import fit_bounds
from toolbox import architecture, config

K, B, ACTIONS, ATOMS = 3, 5, 3, 7
SETTINGS = {
    "network__hidden": [8],
    "agent__atoms": ATOMS,
    "agent__batch_size": B,
    "agent__learning_rate": 0.01,
}
SPEC = {"x": specs.Array((4,), np.float32), "action_mask": specs.Array((ACTIONS,), bool)}


def plain_logits(w, x, noise):
    """The network as the papers write it."""

    def dense(name, x, noise):
        before, after = noise[: x.shape[1]], noise[x.shape[1] :]
        kernel = w[f"{name}/kernel"] + w[f"{name}/kernel_sigma"] * np.outer(before, after)
        return x @ kernel + w[f"{name}/bias"] + w[f"{name}/bias_sigma"] * after

    h = dense("hidden0", tf.constant(x[:, 0]), noise[:12])
    mean, variance = tf.nn.moments(h, [1], keepdims=True)
    h = tf.nn.relu((h - mean) / tf.sqrt(variance + 1e-5) * w["hidden0/norm/scale"] + w["hidden0/norm/offset"])
    out = tf.reshape(dense("head", h, noise[12:]), [B, ACTIONS + 1, ATOMS])
    return out[:, -1:] + out[:, :-1] - tf.reduce_mean(out[:, :-1], 1, keepdims=True)


def plain_divergences(w, target, batch, noise, double):
    z, target_z = (np.linspace(*each["support/bounds"], ATOMS) for each in (w, target))
    next_chances = tf.nn.softmax(plain_logits(target, batch.s_t["x"], noise[1])).numpy()
    chooser = (
        tf.nn.softmax(plain_logits(w, batch.s_t["x"], noise[0])).numpy() @ z
        if double
        else next_chances @ target_z
    )
    projected = np.zeros((B, ATOMS), np.float32)
    for i, a in enumerate(np.where(batch.s_t["action_mask"][:, 0], chooser, -np.inf).argmax(axis=1)):
        for atom, chance in zip(target_z, next_chances[i, a], strict=True):
            moved = np.clip(batch.r_t[i] + batch.discount_t[i] * atom, z[0], z[-1])
            projected[i] += chance * np.maximum(0, 1 - np.abs(moved - z) / (z[1] - z[0]))
    log_chances = tf.gather(
        tf.nn.log_softmax(plain_logits(w, batch.s_tm1["x"], noise[0])), batch.a_tm1, batch_dims=1
    )
    return tf.reduce_sum(projected * (np.log(projected + 1e-12) - log_chances), axis=1)


@pytest.mark.parametrize(("double", "as_on_a_gpu"), [(True, False), (False, False), (True, True)])
def test_a_compiled_block_equals_plain_rainbow_updates(double, as_on_a_gpu):
    rng, agent = np.random.default_rng(0), config(agent__double=double, **SETTINGS).agent
    network = Network(architecture(SPEC, ACTIONS, **SETTINGS), seed=1)
    network.on_gpu = as_on_a_gpu
    runner = BlockRunner(config(agent__double=double, learner__block_updates=K, **SETTINGS), network)
    network.head.bounds.assign([-2, 3])

    def stacks():
        mask = np.eye(ACTIONS, dtype=bool)[rng.integers(ACTIONS, size=(K * B, 1))]
        return {"x": np.float32(rng.normal(size=(K * B, 1, 4))), "action_mask": ~mask}

    actions, rewards = np.int32(rng.integers(ACTIONS, size=K * B)), np.float32(2 * rng.normal(size=K * B))
    block = Transitions(stacks(), actions, rewards, np.float32(rng.choice([0, 0.9], K * B)), stacks())
    block = tf.nest.map_structure(lambda x: x.reshape(K, B, *x.shape[1:]), block)
    weights, noise = np.float32(rng.random((K, B))), network.draw_noise(rng, K, 2)

    w, target = network.saver.to_arrays(), runner.step.target.saver.to_arrays()
    names = [name for name, variable in network.variables.items() if variable.trainable]
    m, v, priorities = dict.fromkeys(names, 0), dict.fromkeys(names, 0), []
    for k in range(K):
        watched = {name: tf.Variable(w[name]) for name in names}
        with tf.GradientTape() as tape:
            batch = tf.nest.map_structure(lambda x, k=k: x[k], block)
            divergences = plain_divergences(w | watched, target, batch, noise[k], double)
            loss = tf.reduce_mean(weights[k] * divergences)
        priorities += list(divergences.numpy() + 1e-3)
        for name, g in tape.gradient(loss, watched).items():
            m[name], v[name] = 0.9 * m[name] + 0.1 * g.numpy(), 0.999 * v[name] + 0.001 * g.numpy() ** 2
            root = np.sqrt(v[name] / (1 - 0.999 ** (k + 1)))
            w[name] = w[name] - 0.01 * m[name] / (1 - 0.9 ** (k + 1)) / (root + agent.adam_epsilon)

    rows = np.arange(K * B, dtype=np.int32).reshape(K, B, 1)
    frames = {
        name: np.concatenate([block.s_tm1[name], block.s_t[name]]).reshape(2 * K * B, -1) for name in SPEC
    }
    items = block._replace(s_tm1=rows, s_t=K * B + rows)._asdict()
    batches = tf.nest.map_structure(tf.constant, Block(frames, items, weights, noise))
    runner.compile()  # It must leave no trace.
    if as_on_a_gpu:
        outcomes = [runner.run(batches, 0, K)]
    else:
        outcomes = [runner.run(batches, 0, 1), runner.run(batches, 1, K, runner.target_pass(batches, 1, K))]
    np.testing.assert_allclose(np.concatenate([o.priorities for o in outcomes]), priorities, atol=1e-4)
    for name, array in network.saver.to_arrays().items():
        np.testing.assert_allclose(array, w[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("torso", ["minatar", "nature"])
def test_the_step_that_is_split_around_the_torso_equals_the_plain_one(torso):
    rng, settings = np.random.default_rng(0), SETTINGS | {"network__torso": torso}
    shape = architecture(specs.Array((36, 36, 2), np.uint8), ACTIONS, **settings)
    s_tm1, s_t = ({"observation": rng.integers(256, size=(B, 1, 36, 36, 2), dtype=np.uint8)} for _ in "ab")
    actions, numbers = np.int32(rng.integers(ACTIONS, size=B)), np.float32(rng.random((3, B)))
    plain, split = (kind(config(**settings).agent, Network(shape, 1)) for kind in (GradientStep, SplitStep))
    batch = Batch(Transitions(s_tm1, actions, *numbers[:2], s_t), numbers[2], plain.online.draw_noise(rng, 2))
    batch = tf.nest.map_structure(tf.constant, batch)

    before = plain.online.saver.to_arrays()
    ours, theirs = (step(batch, step.target_pass(batch)) for step in (split, plain))
    np.testing.assert_allclose(ours.priorities, theirs.priorities, rtol=1e-4)
    for name in plain.parameters:
        moment, expected = (step.adam.variables[f"m/{name}"].numpy() for step in (split, plain))
        np.testing.assert_allclose(moment, expected, atol=1e-3 * np.abs(expected).max(), err_msg=name)
        assert np.abs(split.parameters[name] - before[name]).max() == pytest.approx(0.01, rel=0.25), name


@pytest.mark.parametrize(
    ("mask", "features", "value"),
    [
        ([1, 1, 1], [0, 0], 9),
        ([1, 0, 1], [0, 0], 3),
        ([0, 0, 0], [0.2, 0], 1),
        ([0, 0, 0], [4, 4], 3),
        ([0, 0, 0], [9, 9], 3),
    ],
)
def test_the_target_takes_the_best_legal_action_and_an_unknown_mask_is_the_nearest_states(
    mask, features, value
):
    network = Network(architecture(SPEC, ACTIONS, agent__head="scalar"))
    network.head.bounds.assign([-10, 10])
    s_tm1 = {"action_mask": tf.constant([[[1, 0, 0]], [[1, 0, 1]], [[0, 0, 0]]]) > 0}
    s_t = {"action_mask": tf.constant([[mask]] * 3) > 0}
    batch = Transitions(s_tm1, tf.zeros(3, tf.int32), tf.zeros(3), tf.ones(3), s_t)
    values = tf.constant([[[1.0], [9.0], [3.0]]] * 3)
    online_tm1 = Outputs(values, tf.constant([[0.0, 0], [5, 5], [9, 9]]))
    online_t = Outputs(values, tf.constant([features] * 3, tf.float32))
    loss = Rainbow(network, network, True).loss(batch, 1.0, online_tm1, online_t, values)
    assert loss.targets.returns.numpy().tolist() == [[value]] * 3


@pytest.mark.parametrize("torso", ["minatar", "nature", "btr"])
def test_bfloat16_gives_nearly_the_same_gradients(torso):
    shape, gradients = (4, 1, 36, 36, 2), []
    pixels = {"observation": tf.constant(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))}
    settings = {"network__torso": torso, "network__pooled_features": True, "network__hidden": [16]}
    for precision in ("float32", "bfloat16"):
        network = Network(architecture(specs.Array(shape[2:], np.uint8), **settings), precision=precision)
        with tf.GradientTape() as tape:
            value = tf.reduce_sum(network.head.means(network.with_noise(None)(pixels).head))
        gradients.append(
            np.concatenate([np.ravel(g) for g in tape.gradient(value, network.torso.variables).values()])
        )
    assert 0 < np.linalg.norm(gradients[0] - gradients[1]) < 0.15 * np.linalg.norm(gradients[0])


@pytest.mark.parametrize(
    ("fixed", "bounds", "returns", "pressure", "expected"),
    [
        ({}, [0, 0], [-2, 4], [0, 0], [-3, 6]),
        ({}, [0, 0], [0, 0], [0, 0], [0, 1e-6]),
        ({}, [-8, 8], [-1, 1], [0, 0.1], [-8, 10]),
        ({}, [-8, 8], [-1000, 1], [0, 0], [-1500, 8]),
        ({"v_min": -1.0, "v_max": 1.0}, [-1, 1], [-9, 9], [1, 1], [-1, 1]),
        ({"v_min": 5.0}, [0, 0], [0, 1], [0, 0], [5, 10]),
        ({"v_max": -5.0}, [0, 0], [-1, 0], [0, 0], [-10, -5]),
    ],
)
def test_auto_bounds_cover_the_returns_and_give_way_to_pressure(fixed, bounds, returns, pressure, expected):
    np.testing.assert_allclose(
        fit_bounds(AgentConfig(**fixed), *map(np.array, (bounds, returns, pressure))), expected
    )


def test_bounds_do_not_follow_values_that_run_away():
    bounds = np.array([0, 1.5])
    for _ in range(100):
        bounds = fit_bounds(AgentConfig(discount=0.9), bounds, np.array([0, 1]), np.ones(2))
    assert bounds == pytest.approx([0, 20])

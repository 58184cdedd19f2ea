import numpy as np
import tensorflow as tf
from dm_env import specs
from scipy.special import log_softmax

from raybow.common.networks.network import Network, Outputs
from raybow.common.transitions import Transitions
from raybow.learner.batch_source import BatchSource, caution
from raybow.learner.blocks import BlockRunner
from raybow.learner.rainbow import Rainbow
from raybow.replay.layout import Layout
from raybow.replay.shard import Shard
from raybow.runtime.backend import InlineRemote
from toolbox import SPEC, architecture, config, numbered_chunk


def test_only_marked_moves_are_imitated_and_only_among_the_legal_ones():
    spec = {"x": specs.Array((1,), np.float32), "action_mask": specs.Array((3,), bool)}
    network = Network(architecture(spec, 3, agent__head="scalar"))
    network.head.bounds.assign([-10, 10])
    s = {"action_mask": tf.constant([[[True, False, True]]] * 3)}
    outputs = Outputs(tf.constant([[[0.1], [0.9], [0.3]]] * 3), tf.zeros([3, 2]))
    plain = Transitions(s, tf.constant([0, 0, 2]), tf.zeros(3), tf.ones(3), s)
    guided = plain._replace(guided=tf.constant([0.0, 1, 1]))

    def losses(batch):
        rainbow = Rainbow(network, network, True)
        return np.array([rainbow.loss(batch, 3 * w, outputs, outputs, outputs.head).mean for w in tf.eye(3)])

    values = network.head.means(outputs.head)[0] / network.head.unit()
    cross_entropies = -log_softmax(values.numpy()[[0, 2]] / 0.2)
    # An illegal action is lowered, not removed, so it keeps a share of under 1%.
    np.testing.assert_allclose(losses(guided) - losses(plain), [0, *0.1 * cross_entropies], atol=1e-3)


def test_a_mark_runs_out_once_the_run_has_reached_its_step():
    settings = config(guide__policy="random", learner__block_updates=1, agent__batch_size=64)
    shard, chunk = Shard(Layout.of_shard(settings, SPEC), 1.0, 0, 0, 0), numbered_chunk(0, 4)
    shard.insert(chunk._replace(items=chunk.items | {"guided": np.float32([0, 99, 100, 101])}), np.ones(4))
    runner = BlockRunner(settings, Network(architecture(specs.Array((), np.int64), 2)))
    source = BatchSource(settings, runner, 0, prefetch=False)
    source.connect({0: InlineRemote(lambda method, *args: getattr(shard, method)(*args))})
    for progress, imitated in [(0, {1, 2, 3}), (100, {3}), (101, set())]:
        items = source.take(progress).batches.items
        assert set(items["r_t"][items["guided"] > 0].numpy()) == imitated


def test_a_logs_caution_falls_evenly_over_the_run_or_over_its_start():
    def cautions(**settings):
        settings = config(data__path="log.csv", data__caution=[16, 1], steps=100, **settings)
        return [caution(settings, progress) for progress in (0, 50, 100, 200)]

    assert cautions(env__id="<log> log.csv") == [16, 4, 1, 1]
    assert cautions(data__start_steps=200) == [16, 8, 4, 1]

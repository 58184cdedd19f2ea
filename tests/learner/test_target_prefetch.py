import numpy as np
import pytest
from dm_env import specs

from raybow.common.networks.network import Network
from raybow.learner.blocks import BlockRunner
from raybow.learner.learner import Learner, target_period
from raybow.runtime.backend import InlineRemote, share_inline
from toolbox import architecture, config, numbered_chunk, shard

BLOCKS = 12


@pytest.mark.parametrize(("period", "decay"), [(2, 0), (5, 0), (1, 1)])
def test_every_block_starts_with_logits_from_the_target_network_as_it_is_then(period, decay, monkeypatch):
    settings = {"network__hidden": [4], "agent__head": "scalar", "agent__noisy": False}
    settings |= {"agent__target_period_updates": period, "learner__block_updates": 3, "agent__batch_size": 4}
    settings["agent__rate_decay_updates"] = decay
    network = Network(architecture(specs.Array((), np.int64), 2, **settings))
    learner = Learner(config(**settings), network, share_inline, 0, prefetch=True)
    replay = shard(100)
    replay.insert(numbered_chunk(0, 50))
    learner.connect({0: InlineRemote(lambda method, *args: getattr(replay, method)(*args))})
    run, prefetched = BlockRunner.run, []

    def checked(runner, batches, start, stop, target_t):
        if target_t is not None:
            prefetched.append(start)
            np.testing.assert_array_equal(target_t, runner.target_pass(batches, start, stop))
        return run(runner, batches, start, stop, target_t)

    monkeypatch.setattr(BlockRunner, "run", checked)
    for _ in range(BLOCKS):
        learner.learn(0)
    assert prefetched == [0] * (BLOCKS - 1)


def test_the_target_period_doubles_as_the_rate_halves():
    agent = config(agent__target_period_updates=8, agent__rate_decay_updates=100).agent
    assert [target_period(agent, updates) for updates in (0, 300, 1_500)] == [8, 16, 32]
    assert target_period(config().agent, 10**9) == config().agent.target_period_updates

from concurrent.futures import Future

import numpy as np
import pytest

from raybow.common.messages import WorkerLost
from raybow.replay.client import Sampler, feedback_for, importance_weights
from raybow.runtime.backend import InlineRemote
from toolbox import layout, numbered_chunk, shard, spelt


@pytest.fixture
def two_shards():
    """Ten transitions in each. The second has nine times the mass, and its numbers start at 100."""
    shards = [shard(40, index=index) for index in range(2)]
    shards[0].insert(numbered_chunk(0, 10), np.ones(10))
    shards[1].insert(numbered_chunk(100, 10), np.full(10, 9.0))
    remotes = {
        i: InlineRemote(lambda method, *args, i=i: getattr(shards[i], method)(*args)) for i in range(2)
    }
    sampler = Sampler(layout(), np.random.default_rng(0), timeout_seconds=1)
    sampler.connect(remotes)
    return shards, remotes, sampler


def test_a_shard_with_nine_times_the_mass_supplies_nine_tenths_of_every_part_of_a_block(two_shards):
    block = two_shards[2].sample(40_000, {})
    heavy = spelt(block)["r_t"] >= 100
    np.testing.assert_allclose(heavy.reshape(4, -1).mean(axis=1), 0.9, atol=0.01)
    np.testing.assert_array_equal(block.shards, heavy)
    np.testing.assert_allclose(block.probabilities, np.where(heavy, 0.09, 0.01))
    np.testing.assert_array_equal(spelt(block)["s_tm1/observation"][:, 0], spelt(block)["r_t"])


def test_weights_undo_the_bias_also_when_the_masses_were_out_of_date(two_shards):
    shards, _, sampler = two_shards
    sampler.sample(1, {})
    shards[0].insert(numbered_chunk(10, 20), np.full(20, 4.0))
    block = sampler.sample(200_000, {})
    weights = importance_weights(block.probabilities[None], exponent=1)[0]
    assert np.average(block.shards == 0, weights=weights) == pytest.approx(30 / 40, abs=0.01)


def test_priorities_go_back_to_the_shard_that_they_belong_to(two_shards):
    _, remotes, sampler = two_shards
    block = sampler.sample(2_000, {})
    sampler.ask({}, feedback_for(block, np.where(block.shards == 0, 2.0, 3.0), 1.0, remotes))
    assert sampler.masses == {0: 20, 1: 30}


def test_a_dead_shard_is_left_out(two_shards):
    _, remotes, sampler = two_shards
    sampler.sample(1, {})

    def dead(*_):
        raise WorkerLost

    remotes[1] = InlineRemote(dead)
    block = sampler.sample(100, {})
    assert len(block.keys) == 100
    np.testing.assert_allclose(block.probabilities, 0.1)
    remotes[0] = InlineRemote(dead)
    assert sampler.sample(100, {}) is None


def test_importance_weights_are_scaled_by_each_batchs_largest():
    chances = np.array([[0.1, 0.4], [1e-12, 0.25e-12]])
    np.testing.assert_allclose(importance_weights(chances, 0.5), [[1, 0.5], [0.5, 1]])


def test_a_silent_shard_is_not_asked_again_until_it_has_answered(two_shards):
    shards, remotes, _ = two_shards
    answers = []

    class Silent:
        def call(self, *_):
            answers.append(Future())
            return answers[-1]

    sampler = Sampler(layout(), np.random.default_rng(0), timeout_seconds=0.01)
    sampler.connect({0: remotes[0], 1: Silent()})
    assert [len(sampler.sample(10, {}).keys) for _ in range(3)] == [10] * 3
    assert len(answers) == 1
    answers[0].set_result(shards[1].sample(0))
    sampler.sample(10, {})
    assert len(answers) == 2

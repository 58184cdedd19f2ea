import numpy as np
import pytest
from dm_env import specs

from raybow.common.specs.env_spec import EnvSpec
from raybow.replay.layout import Layout
from raybow.replay.protocol import Feedback, StoredChunk
from raybow.settings.keys import to_config
from raybow.settings.presets import PRESETS
from toolbox import numbered_chunk, shard, spelt


class NaiveReplay:
    """A list of chunks, each a dict from a transition's number to its priority."""

    def __init__(self, capacity, frames):
        self.capacity, self.frames, self.chunks = capacity, frames, []

    def insert(self, first, priorities):
        self.chunks.append(dict(enumerate(priorities, first)))
        while (size := sum(map(len, self.chunks))) > self.capacity or size + len(self.chunks) > self.frames:
            self.chunks.pop(0)

    def update(self, numbers, priorities):
        for number, priority in zip(numbers, priorities, strict=True):
            for chunk in self.chunks:
                if number in chunk:
                    chunk[number] = priority

    def masses(self, exponent):
        return {number: p**exponent for chunk in self.chunks for number, p in chunk.items()}


@pytest.mark.parametrize(("exponent", "frames"), [(0.0, 200), (0.5, 200), (1.0, 45)])
def test_it_agrees_with_a_naive_replay(exponent, frames):
    rng = np.random.default_rng(0)
    real, naive = shard(50, frames=frames, exponent=exponent), NaiveReplay(50, frames)
    first, late = 0, None
    for _ in range(150):
        priorities = rng.uniform(0.1, 5, rng.integers(1, 20))
        real.insert(numbered_chunk(first, len(priorities)), priorities)
        naive.insert(first, priorities)
        first += len(priorities)
        feedback = None
        if late is not None:  # Priorities for the draw before, some of whose rows are gone by now.
            feedback = Feedback(late.keys, rng.uniform(0.1, 5, 8), 1.0)
            naive.update(spelt(late)["r_t"], feedback.priorities)
        late, masses = real.sample(8, feedback), naive.masses(exponent)
        numbers = spelt(late)["r_t"]
        assert real.stats().size == len(masses)
        assert late.total_mass == pytest.approx(sum(masses.values()))
        np.testing.assert_allclose(late.masses, [masses[number] for number in numbers], rtol=1e-6)
        np.testing.assert_array_equal(spelt(late)["s_tm1/observation"][:, 0], numbers)
        np.testing.assert_array_equal(spelt(late)["s_t/observation"][:, 0], numbers + 1)
    drawn = spelt(real.sample(100_000))["r_t"]
    for number, mass in masses.items():
        assert np.mean(drawn == number) == pytest.approx(mass / sum(masses.values()), abs=0.004)


def test_a_priority_for_an_overwritten_row_is_dropped_and_counted():
    replay = shard(4)
    replay.insert(numbered_chunk(0, 4))
    keys = replay.sample(3).keys
    replay.insert(numbered_chunk(4, 4))
    draw = replay.sample(100, Feedback(keys, np.full(3, 1000.0), 1.0))
    assert draw.total_mass == 4
    assert not np.isin(keys, draw.keys).any()
    assert (replay.stats().stale_priorities, replay.stats().priority_updates) == (3, 0)


def test_keys_of_an_earlier_life_are_stale():
    before, after = shard(4, incarnation=0), shard(4, incarnation=1)
    for replay in (before, after):
        replay.insert(numbered_chunk(0, 4))
    assert after.sample(0, Feedback(before.sample(5).keys, np.full(5, 9.0), 1.0)).total_mass == 4
    assert after.stats().stale_priorities == 5


def test_a_new_transition_gets_the_priority_that_the_learner_last_named():
    replay = shard(10, exponent=0.5)
    replay.sample(0, Feedback(np.empty(0, np.int64), np.empty(0), first_priority=9.0))
    replay.insert(numbered_chunk(0, 2))
    assert replay.sample(1).masses == [3]


def test_a_priority_that_is_no_number_changes_nothing():
    replay = shard(10)
    with pytest.raises(ValueError, match="NaN"):
        replay.insert(numbered_chunk(0, 2), np.array([1, np.nan]))
    assert replay.stats().size == 0


def test_a_chunk_that_wraps_around_the_rings_is_exported_as_it_came():
    replay, copy = shard(10, frames=13), shard(10)
    for first in (0, 7):
        replay.insert(numbered_chunk(first, 7), np.arange(1.0, 8))
    _, arrays = replay.snapshot()
    ((chunk_id, chunk),) = replay.export(arrays["ids"].tolist()).items()
    np.testing.assert_equal(tuple(chunk), tuple(numbered_chunk(7, 7)))
    copy.load([StoredChunk(chunk_id, chunk, arrays["masses"])])
    np.testing.assert_equal(copy.snapshot().arrays, arrays)


def test_an_atari_transition_costs_under_8000_bytes_without_compression():
    config = to_config(PRESETS["atari"] | {"replay.compress": False})
    spec = EnvSpec.from_dm_env(specs.Array((84, 84), np.uint8), specs.DiscreteArray(6))
    assert 84 * 84 < Layout.of_shard(config, spec).bytes / config.replay.capacity < 8_000

import numpy as np
import pytest
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st

from raybow import RunError
from raybow.common.compression import Compressed
from raybow.common.items import Chunk, joined
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.transitions import Transitions
from raybow.common.utils.memory import Memory
from raybow.replay import budget
from raybow.replay.budget import MemoryBudget
from raybow.replay.client import Sampler
from raybow.replay.layout import Layout
from raybow.replay.protocol import StoredChunk
from raybow.replay.shard import Shard
from raybow.runtime.backend import InlineRemote
from raybow.settings.resolve import resolve
from raybow.store.segments import from_segment, to_segment
from toolbox import config, toy, transition_items

SPEC = EnvSpec.from_dm_env(
    {"screen": specs.Array((40, 40), np.uint8), "speed": specs.Array((), np.float32)}, specs.DiscreteArray(2)
)
STACK, SIZE = 3, 10


def shard(compress="auto", capacity=30, min_size=1):
    settings = {"actors__envs_per_actor": 1, "actors__chunk_steps": SIZE, "agent__batch_size": 1}
    settings |= {"replay__compress": compress, "replay__capacity": capacity, "replay__min_size": min_size}
    layout = Layout.of_shard(config(env__frame_stack=STACK, agent__n_step=1, **settings), SPEC)
    return layout, Shard(layout, 1.0, 0, 0, 0)


def screens(numbers):
    """Two in three are noise."""
    rows = [np.random.default_rng(n).integers(256, size=1600) if n % 3 else np.full(1600, n) for n in numbers]
    return np.uint8(rows).reshape(-1, 40, 40)


def chunk(first):
    numbers, rows = first + np.arange(SIZE + STACK), np.int32(np.arange(SIZE)[:, None] + np.arange(STACK))
    ones = np.ones(SIZE, np.float32)
    items = transition_items(rows, np.int32(ones), np.float32(numbers[:SIZE]), ones, rows + 1)
    return Chunk({"screen": screens(numbers), "speed": np.float32(numbers)}, items)


@given(
    st.sampled_from(["uint8", "bool", "float32", "float64"]),
    st.sampled_from([(1,), (5, 7), (300, 300)]),
    st.integers(1, 9),
    st.sampled_from([0, 0.01, 1]),
)
def test_any_frames_come_back_bit_for_bit_and_noise_hardly_grows(dtype, shape, count, noise):
    rng = np.random.default_rng(0)
    frames = (255 * rng.random((count, *shape)) * (rng.random(shape) < noise)).astype(dtype)
    compressed, back = Compressed.of(frames), np.empty_like(frames)
    Compressed.joined([compressed[:1], compressed[1:]]).expand_into(back)
    assert back.tobytes() == frames.tobytes()
    assert compressed.data.size <= frames.nbytes * 1.001 + 4 * count


@pytest.mark.parametrize("compress", [True, False])
def test_a_sample_of_several_shards_has_the_right_frames_and_each_only_once(compress):
    (layout, one), (_, other) = shard(compress), shard(compress)
    for first in range(0, 200, 20):  # Both rings wrap around.
        (one if first % 40 else other).insert(chunk(first))
    sampler = Sampler(layout, np.random.default_rng(0), 60)
    remotes = [InlineRemote(lambda name, *args, s=s: getattr(s, name)(*args)) for s in (one, other)]
    sampler.connect(dict(enumerate(remotes)))
    sample = sampler.sample(200, {}).chunk
    x = Transitions.of(sample.spelt_out(layout.item))
    np.testing.assert_array_equal(x.s_tm1["speed"], x.r_t[:, None] + np.arange(STACK))
    np.testing.assert_array_equal(x.s_t["speed"], x.s_tm1["speed"] + 1)
    for stacks in (x.s_tm1, x.s_t):
        np.testing.assert_array_equal(
            stacks["screen"].reshape(-1, 40, 40), screens(stacks["speed"].astype(int).flat)
        )
    assert sample.frame_count == 200 * (STACK + 1)
    assert sample.frames["screen"].ctypes.data % 64 == 0
    drawn = one.sample(200).chunk
    assert len(set(drawn.frames["speed"])) == drawn.frame_count
    assert isinstance(drawn.frames["screen"], Compressed) == compress


@pytest.mark.parametrize(("before", "after"), [(True, False), (False, True), (True, True)])
def test_stored_chunks_load_whether_or_not_the_run_compresses_now(before, after):
    (layout, old), (_, new) = shard(before), shard(after)
    for first in (0, 20):
        old.insert(chunk(first))
    ids = old.snapshot().arrays["ids"].tolist()
    new.load([StoredChunk(i, c, np.ones(SIZE)) for i, c in from_segment(to_segment(old.export(ids))).items()])
    for first, loaded in zip((0, 20), new.export(ids).values(), strict=True):
        np.testing.assert_equal(tuple(joined([loaded], layout.item, SPEC.entries)), tuple(chunk(first)))


def filled_with_little_memory(monkeypatch, min_size):
    monkeypatch.setattr(budget, "_LOOK_EVERY_BYTES", 1_000)
    layout, replay = shard(capacity=1_000, min_size=min_size)
    replay.budget = MemoryBudget(lambda: Memory(10**6, 150_000 - (replay.stats().bytes - layout.fixed_bytes)))
    for first in range(0, 600, 20):
        replay.insert(chunk(first))
    return layout, replay


def test_a_shard_stops_growing_while_the_machine_has_memory_left_and_says_so(monkeypatch):
    layout, replay = filled_with_little_memory(monkeypatch, min_size=10)
    stats = replay.stats()
    assert stats.short_of_memory
    assert stats.bytes - layout.fixed_bytes < 70_000
    assert 0 < replay.sample(0).total_mass == stats.size < 50
    assert replay.sample(500).chunk.items["r_t"].min() == 600 - 2 * stats.size


def test_a_shard_that_cannot_hold_the_warm_up_ends_the_run(monkeypatch):
    with pytest.raises(RunError, match="memory is nearly full"):
        filled_with_little_memory(monkeypatch, min_size=100)


def test_the_estimate_follows_the_frames_that_the_simulator_really_gives():
    plain, noisy = (
        resolve(None, toy("Screen"), {"env.kwargs.noise": noise}).replay_bytes / 250_000
        for noise in (False, True)
    )
    assert plain < 500
    assert 64 * 64 < noisy < 64 * 64 * 1.15

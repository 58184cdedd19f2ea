import random

from hypothesis import given
from hypothesis import strategies as st

from raybow.replay.limiter import RateLimiter


@given(
    ratio=st.floats(0.1, 64),
    min_size=st.integers(1, 500),
    block=st.integers(1, 512),
    chunk=st.integers(1, 200),
    actors_speed=st.floats(0.01, 0.99),
)
def test_one_side_can_always_move_and_the_ratio_holds(ratio, min_size, block, chunk, actors_speed):
    limiter, rng = RateLimiter(ratio, min_size, block), random.Random(0)
    inserted = sampled = 0
    for _ in range(500):
        may_insert, may_sample = limiter.may_insert(0, chunk), limiter.may_sample(0)
        assert may_insert or may_sample
        if may_insert and (not may_sample or rng.random() < actors_speed):
            limiter.inserted(rng.randrange(2), chunk)
            inserted += chunk
        else:
            limiter.sampled(block)
            sampled += block
        assert -1e-6 <= ratio * max(0, inserted - min_size) - sampled <= 3 * block + 2 * ratio * chunk


def test_a_shard_that_comes_back_empty_causes_a_warm_up_and_no_debt():
    limiter = RateLimiter(samples_per_insert=2, min_size=100, block_size=10)
    limiter.inserted(0, 105)
    assert limiter.may_sample(0)
    assert not limiter.may_sample(1)
    limiter.rebase(0, 0)
    assert not limiter.may_sample(0)
    assert limiter.may_insert(90, 10)
    limiter.inserted(0, 100)
    assert limiter.credit == 10

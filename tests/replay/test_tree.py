import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raybow.replay.tree import SumTree


@given(st.lists(st.integers(0, 5), min_size=1, max_size=600).filter(any))
def test_it_finds_the_rows_that_a_running_sum_finds(masses):
    tree = SumTree(len(masses))
    tree.set(np.arange(len(masses)), np.array(masses, float))
    targets = np.arange(sum(masses)) + 0.5
    assert tree.total == sum(masses)
    np.testing.assert_array_equal(
        tree.find(targets / sum(masses)), np.searchsorted(np.cumsum(masses), targets)
    )


def test_ten_million_updates_over_twelve_orders_of_magnitude_leave_no_drift():
    rng, tree, filled = np.random.default_rng(0), SumTree(5_000), np.arange(0, 5_000, 7)
    for _ in range(100):
        tree.set(rng.choice(filled, 100_000), 10 ** rng.uniform(-8, 4, 100_000))
    edges = [0.0, np.nextafter(1, 0)]
    assert np.isin(tree.find(np.concatenate([edges, rng.random(100_000)])), filled).all()
    tree.set(filled, 0.0)
    tree.set(filled[3:4], 1e-8)
    assert tree.total == 1e-8
    assert (tree.find(np.array(edges)) == filled[3]).all()

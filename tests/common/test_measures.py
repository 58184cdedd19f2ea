import numpy as np

from raybow.common.measures import MOST_KEYS, EpisodeInfo, Measures


def test_last_values_are_averaged_over_the_episodes_that_had_them_and_their_number_is_limited():
    measures = Measures()
    infos = [{"a": 1, "action_mask": np.ones(1)}, {"a": True, "b": 4.0}, None, {"a": 4, "x" * 101: 1}]
    measures.add(map(EpisodeInfo, infos))
    assert (measures.means(), measures.overflowed) == ({"a": 2, "b": 4}, True)
    measures.add([EpisodeInfo({f"key{n}": n for n in range(10**5)})])
    assert len(measures.means()) == MOST_KEYS


def test_an_episode_without_a_key_adds_zero_to_the_mean_of_its_sums():
    one, other = Measures(), Measures()
    one.add([EpisodeInfo({}, {"crashes": 2.0}), EpisodeInfo()])
    other.add([EpisodeInfo(), EpisodeInfo()])
    one.merge(other)
    assert (one.sums(), one.means()) == ({"crashes": 0.5}, {})
    one.clear()
    assert one.sums() == {}

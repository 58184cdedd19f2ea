import numpy as np
import pytest

from raybow.actors.exploration import Exploration
from raybow.common.config import ExplorationConfig


@pytest.mark.parametrize(("end", "noisy"), [("auto", False), ("ladder", True)])
def test_the_environments_of_all_actors_make_the_apex_ladder(end, noisy):
    config = ExplorationConfig(epsilon_end=end, decay_steps=0)
    rungs = [Exploration(config, noisy=noisy, actor=a, actors=2, envs=4).epsilons(0) for a in range(2)]
    np.testing.assert_allclose(sorted(np.concatenate(rungs), reverse=True), 0.4 ** np.arange(1, 9))


def test_epsilon_falls_in_a_line_and_stays():
    for end, expected in (("auto", [0.8, 0.4, 0, 0]), (0.2, [0.8, 0.5, 0.2, 0.2])):
        config = ExplorationConfig(epsilon_start=0.8, epsilon_end=end, decay_steps=100)
        schedule = Exploration(config, noisy=True, actor=0, actors=1, envs=1)
        np.testing.assert_allclose([schedule.epsilons(steps)[0] for steps in (0, 50, 100, 999)], expected)


def play(config, legal, ticks, first=False):
    exploration, rng = (
        Exploration(config, noisy=True, actor=0, actors=1, envs=30_000),
        np.random.default_rng(0),
    )
    best, first = np.zeros(30_000, int), np.full(30_000, first)
    return [exploration.choose(rng, 0, best, np.tile(legal(t), (30_000, 1)), first) for t in range(ticks)]


def test_random_actions_are_spread_evenly_over_the_legal_ones():
    config = ExplorationConfig(epsilon_end=0.3, decay_steps=0)
    for actions in play(config, lambda _: [True, False, True, True], 2):
        np.testing.assert_allclose(np.bincount(actions) / len(actions), [0.8, 0, 0.1, 0.1], atol=0.01)
        assert 1 not in actions


@pytest.mark.parametrize(
    ("longest", "first", "held"), [(100, False, (1 - 6 / np.pi**2) / 2), (1, False, 0), (100, True, 0)]
)
def test_a_random_action_is_held_but_not_into_the_next_episode(longest, first, held):
    before, after = play(ExplorationConfig(longest_hold_steps=longest), lambda _: [True] * 10, 2, first)
    assert np.mean(before == after) == pytest.approx(held + (1 - held) / 10, abs=0.01)


def test_a_held_action_is_let_go_when_it_is_masked():
    assert 2 not in play(ExplorationConfig(), lambda t: [True, True, t == 0], 2)[1]

from types import SimpleNamespace

import numpy as np
import pytest
from dm_env import specs

from raybow.actors.exploration.announced import AnnouncedExploration
from raybow.actors.exploration.epsilon import EpsilonGreedy, Ladder
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.sources.envs.protocol import FIRST, MID, Steps
from raybow.actors.sources.protocol import Moves
from raybow.common.specs.action_masks import MaskFormat
from raybow.common.specs.actions import Actions
from toolbox import config, turns_of

# It shows what it was forced to play.
ECHO = SimpleNamespace(act=lambda turns, forced: Moves.plain(forced))


def exploring(noisy=True, **settings):
    return config(agent__noisy=noisy, **{f"exploration__{key}": value for key, value in settings.items()})


def masks_for(action_spec):
    return MaskFormat(Actions.from_dm_env(action_spec))


def turns(rows, first, legal):
    steps = Steps(np.full(rows, FIRST if first else MID), np.zeros(rows), np.ones(rows), {})
    return turns_of(steps, np.tile(legal, (rows, 1)))


@pytest.mark.parametrize(("end", "noisy"), [("auto", False), ("ladder", True)])
def test_the_environments_of_all_actors_make_the_apex_ladder_also_when_one_joins(end, noisy):
    schedules = Schedule(None, 0, 1), Schedule(None, 1, 2)
    ladders = [Ladder(exploring(noisy, epsilon_end=end, decay_steps=0), each, 4) for each in schedules]
    schedules[0].shifts = 2
    rungs = np.concatenate([ladder.epsilons() for ladder in ladders])
    np.testing.assert_allclose(sorted(rungs, reverse=True), 0.4 ** np.arange(1, 9))


@pytest.mark.parametrize(("end", "roots"), [("wide", [1, 0.75, 0.5, 0.25]), ("half_random", [1, 1, 1, 0.5])])
def test_the_ladders_that_reach_1(end, roots):
    rungs = Ladder(exploring(epsilon_end=end, decay_steps=0), Schedule(None), 4).epsilons()
    np.testing.assert_allclose(rungs, np.square(roots))


def test_epsilon_falls_in_a_line_and_stays():
    for end, expected in (("auto", [0.8, 0.4, 0, 0]), (0.2, [0.8, 0.5, 0.2, 0.2])):
        settings = exploring(epsilon_start=0.8, epsilon_end=end, decay_steps=100)
        ladders = [Ladder(settings, Schedule(None, progress=steps), 1) for steps in (0, 50, 100, 999)]
        np.testing.assert_allclose([ladder.epsilons()[0] for ladder in ladders], expected)


def forced(config, masks, legal, ticks, first=False):
    source = SimpleNamespace(size=30_000, streams=30_000, masks=masks)
    policy = EpsilonGreedy(ECHO, source, config, Schedule(np.random.default_rng(0)))
    free = np.full((30_000, *masks.actions.shape), -1)
    return [policy.act(turns(30_000, first, legal(t)), free).actions for t in range(ticks)]


def play(config, legal, ticks, first=False):
    """The policy's own choice is always 0."""
    return np.maximum(forced(config, masks_for(specs.DiscreteArray(len(legal(0)))), legal, ticks, first), 0)


def test_random_actions_are_spread_evenly_over_the_legal_ones():
    config = exploring(epsilon_end=0.3, decay_steps=0)
    for actions in play(config, lambda _: [True, False, True, True], 2):
        np.testing.assert_allclose(np.bincount(actions) / len(actions), [0.8, 0, 0.1, 0.1], atol=0.01)
        assert 1 not in actions


@pytest.mark.parametrize(
    ("longest", "first", "held"), [(100, False, (1 - 6 / np.pi**2) / 2), (1, False, 0), (100, True, 0)]
)
def test_a_random_action_is_held_but_not_into_the_next_episode(longest, first, held):
    before, after = play(exploring(longest_hold_steps=longest), lambda _: [True] * 10, 2, first)
    assert np.mean(before == after) == pytest.approx(held + (1 - held) / 10, abs=0.01)


def test_a_held_action_is_let_go_when_it_is_masked():
    assert 2 not in play(exploring(), lambda t: [True, True, t == 0], 2)[1]


def test_from_one_to_all_parts_are_random_and_only_with_legal_values():
    masks, legal = masks_for(specs.BoundedArray((15,), int, 0, 2)), np.arange(45) % 4 > 0
    (numbers,) = forced(exploring(), masks, lambda _: legal, 1)
    rows, parts = np.nonzero(numbers >= 0)
    assert set(3 * parts + numbers[rows, parts]) == set(np.flatnonzero(legal))
    shares = np.bincount(np.bincount(rows))[1:] / 30_000
    np.testing.assert_allclose(shares, np.diff(np.log(np.arange(1, 17))) / np.log(16), atol=0.01)


def test_continuous_parts_are_held_after_the_decay_too():
    config, masks = (
        exploring(epsilon_end=0.1, decay_steps=0),
        masks_for(specs.BoundedArray((), float, 0, 1)),
    )
    before, after = np.squeeze(forced(config, masks, lambda _: [True], 2))
    assert np.mean((before == after)[before >= 0]) == pytest.approx((1 - 6 / np.pi**2) / 2, abs=0.03)
    assert np.mean(np.isin(before[before >= 0], (0, 20))) == pytest.approx(0.5 + 1 / 21, abs=0.03)


@pytest.mark.parametrize("seats", [2, 5])
def test_learnt_moves_meet_no_exploration_and_do_not_depend_on_who_moves_next(seats):
    games, rng, rows = 500, np.random.default_rng(0), np.arange(500)
    source = SimpleNamespace(size=games, seats=seats, masks=masks_for(specs.DiscreteArray(2)))
    policy = AnnouncedExploration(ECHO, source, exploring(epsilon_end=0.4, decay_steps=0), Schedule(rng))
    waiting, seat, explored, history = np.zeros((games, seats), bool), np.zeros(games, int), 0, []
    for time in range(200):
        shown = turns(games, not time, [True, True])._replace(streams=rows * seats + seat)
        moves = policy.act(shown, np.full(games, -1))
        waiting[rows, seat] = False
        assert not waiting[moves.actions >= 0].any()
        waiting[rows, seat], again = moves.learnt, rng.random(games) < 0.5
        seat, explored = (seat + ~again) % seats, explored + (moves.actions >= 0).mean() / 200
        history.append((moves.learnt, again))
    learnt, again = np.transpose(history, (1, 0, 2))
    assert explored > 0.1 and learnt.mean() > 0.1
    assert again[learnt].mean() == pytest.approx(0.5, abs=0.02)

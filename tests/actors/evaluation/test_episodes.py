"""Evaluation's episodes, played by rules, so that each return is known."""

import itertools
from types import SimpleNamespace

import game_envs
import gymnasium
import numpy as np
import pytest
from game_envs import Crew, Doubles, Nim, Posts

from raybow.actors.evaluation import episodes as module
from raybow.actors.evaluation.episode_notes import EpisodeNotes
from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.policies.chance import RandomPolicy
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.envs.protocol import MID, Steps
from raybow.actors.sources.make import make_source
from raybow.actors.sources.protocol import Moves
from raybow.common.config import AgentConfig
from raybow.results.named_policies import policy_of
from raybow.settings.resolve import resolve
from toolbox import turns_of


def always(number):
    def act(turns, forced):
        return Moves.plain(np.full_like(forced, number))

    return SimpleNamespace(act=act, bounds=lambda: np.array([0, 1]))


def play(env, count, settings=None, *, rule=None, action=1, width=4):
    plan = resolve(None, env, settings or {})
    source = make_source(make_batch(plan.maker, plan.spec, range(width), 0, False), plan.config)
    episodes = Episodes(
        plan.config, source, always(action), policy_of(plan.players["eval.opponent"], source, 0)
    )
    player = RandomPolicy(source.masks, 1) if rule == "random" else rule and policy_of(rule, source, 0)
    with pytest.raises(StopIteration) as end:
        playing = episodes.play(count, player)
        while True:
            next(playing)
    return end.value.value


class Long(gymnasium.Env):
    """Pays 0.01 a step, and -1,000 at its last. It fails at `fails_at` if the action is 1."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, length, fails_at=None):
        self.length, self.fails_at = length, fails_at

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        over, fails = self.time == self.length, self.time == self.fails_at and action
        return 0, np.nan if fails else 0.01 - 1_000 * over, over, False, {"cost": 1}


def test_an_episode_of_10_500_steps_is_played_to_its_end():
    played = play(lambda: Long(10_500), 2, width=2)
    assert (played.returns, played.cut_off) == (pytest.approx([-895] * 2, abs=0.01), 0)


@pytest.mark.parametrize(("limit", "length"), [("auto", None), (50, 60)])
def test_episodes_that_never_end_or_pass_a_given_limit_are_cut_off_alike(monkeypatch, limit, length):
    monkeypatch.setattr(module, "USUAL_LIMIT_STEPS", 50)
    played = play(lambda: Long(length), 10, {"eval.max_episode_steps": limit})
    assert (played.returns, played.cut_off, played.steps) == (pytest.approx([0.5] * 10), 10, 500)
    assert played.measures.sums() == {"cost": 50}


def test_one_long_episode_among_short_ones_is_played_to_its_end(monkeypatch):
    monkeypatch.setattr(module, "USUAL_LIMIT_STEPS", 50)
    lengths = itertools.cycle([10, 10, 10, 400])
    played = play(lambda: Long(next(lengths)), 4)
    assert sorted(played.returns) == pytest.approx([-999.9] * 3 + [-996], abs=0.01)


def test_a_failed_episode_is_not_played_again_but_counts_as_far_as_it_got():
    made = itertools.count()
    played = play(lambda: Long(5, fails_at=4 if next(made) % 2 else None), 4)
    assert (played.faults, sorted(played.returns)) == (2, pytest.approx([-999.95] * 2 + [0.03] * 2, abs=1e-3))


def test_a_side_plays_a_side():
    played = play(Doubles, 400, action=2, width=7)
    # Both of its seats score at each of four steps, and the random ones a third of the time.
    assert np.mean(played.returns) == pytest.approx(4 * 2 * 2 / 3, abs=0.2)
    assert played.matches[0].sides == [0, 1] * 200
    alone = play(Doubles, 400, {"game.sides": []}, action=2)
    assert np.mean(alone.returns) == pytest.approx(4 * 2 / 3, abs=0.25)


def test_a_rule_takes_the_policys_place_in_any_game():
    perfect = f"{game_envs.__file__}:perfect_nim"
    assert play(Nim, 6, {"eval.opponent": perfect}, rule=perfect).returns == [1, -1] * 3
    assert play(Posts, 3, rule=f"{game_envs.__file__}:own_post").returns == [4] * 3
    # Seats with other kinds of actions, of which the continuous one is not rounded to a bin.
    returns = play(Crew, 60, rule=f"{game_envs.__file__}:crew_rule").returns
    assert np.mean(returns) == pytest.approx(4 - 4 * 0.01 / 3, abs=0.004) and min(returns) >= 3.96 - 1e-6


def test_notes_on_a_long_episode_are_thinned_and_hold_the_discounted_returns():
    notes = EpisodeNotes(AgentConfig(discount=0.5, reward_clip=1.0))
    turns = turns_of(Steps(np.array([MID]), np.array([7.0]), np.ones(1), {}))
    for step in range(2_001):
        predicted = np.array([[[step - 3.0, step + 1.0]], [[0.25, 0.75]]])
        notes.observe(turns, Moves.plain(np.zeros(1))._replace(predicted=predicted.copy), turns)
    arrays = notes.arrays(np.array([0, 2_000]))
    np.testing.assert_array_equal(arrays["chances"][[0, 250, -1]], [[1, 0], [0.25, 0.75], [0, 1]])
    np.testing.assert_array_equal(arrays["steps"], np.arange(0, 2_001, 4))
    np.testing.assert_array_equal(arrays["values"], arrays["steps"])
    np.testing.assert_allclose(arrays["returns"][[0, -2, -1]], [2, 2 - 1 / 16, 1])

"""What the survey makes of a game: its kind, and what breaks PettingZoo's protocol."""

import dataclasses

import numpy as np
import pettingzoo
import pytest
from game_envs import Crew, Duel, Gamble, Nim, Pennies, Posts, Relay, Secret
from gymnasium import spaces
from pettingzoo.utils import OrderEnforcingWrapper, parallel_to_aec, turn_based_aec_to_parallel

from raybow.actors.sources.envs import survey
from raybow.actors.sources.envs.check import check
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.errors import UsageError
from raybow.settings.resolve import maker_of, resolve
from raybow.summaries import check_text
from toolbox import config


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    monkeypatch.setattr(survey, "_GAME_TURNS", 600)


class Blind(Nim):
    """Deterministic and zero-sum, but the pile is hidden."""

    def look(self, seat):
        return 0


class Chores(Nim):
    """Both earn the same for a neat end, and each move costs its mover."""

    def move(self, seat, action):
        following = super().move(seat, action)[1]
        return np.full(2, (following is None) * (action == 2)) - 0.1 * (np.arange(2) == seat), following


class Race(Nim):
    """Only the winner is paid, and most games have none."""

    def move(self, seat, action):
        following = super().move(seat, action)[1]
        return (np.arange(2) == seat) * (following is None) * (action == 3), following


class Numbered(Nim):
    def observation_space(self, agent):
        return spaces.Dict({0: super().observation_space(agent)})

    def look(self, seat):
        return {0: self.left}


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        (Chores, "team"),
        (lambda: Race(20), "rivals"),
        (Numbered, "minimax"),
        (Nim, "minimax"),
        (Duel, "minimax"),
        (Blind, "rivals"),
        (Secret, "rivals"),
        (Gamble, "rivals"),
        (Pennies, "rivals"),
        (Posts, "team"),
        (Crew, "team"),
        (lambda: parallel_to_aec(Posts()), "team"),
        ("classic/tictactoe_v3", "minimax"),
        ("classic/rps-v2", "rivals"),
        ("pettingzoo.classic.rps_v2", "rivals"),
        ("pettingzoo.classic.rps_v2:env", "rivals"),
    ],
)
def test_random_play_tells_the_kind_of_game(env, kind):
    settings = resolve(None, env, {}).config
    assert (settings.game.kind, settings.eval.opponent) == (kind, "self" if kind == "team" else "random")


def test_a_seat_with_memory_learns_from_its_own_turns():
    assert resolve(None, Nim, {"network.memory": 8}).config.game.kind == "rivals"


def test_an_id_that_a_script_registers_travels_with_its_arguments(monkeypatch):
    monkeypatch.setitem(pettingzoo.aec_registry, "Mine-v0", pettingzoo.EnvSpec("Mine-v0", Nim, {"stones": 6}))
    source = maker_of("Mine-v0", config().env, None)
    monkeypatch.undo()
    assert source.make(0).env.stones == 6
    with pytest.raises(UsageError, match="There is no environment"):
        dataclasses.replace(source, registration=None).make(0)


def test_check_shows_the_seats_and_their_returns():
    text = check_text(check(EnvMaker(Relay)), None)
    assert "3, which move in turn: early, steady, late" in text
    assert "of length 4 to 4 (mean 4), mean return by seat 1, 8, 16" in text
    assert "none found" in text


def after(base, method, change):
    """A game whose `method` ends with a change to it, or to what it returns."""

    def changed(self, *arguments, **keywords):
        result = getattr(base, method)(self, *arguments, **keywords)
        return change(self, result) or result

    return type("Broken", (base,), {method: changed})


def having(base, **attributes):
    return type("Broken", (base,), attributes)


def never_forgets(self, action):
    owed = dict(self._cumulative_rewards)
    Duel.step(self, action)
    if action is not None:
        self._cumulative_rewards = {agent: owed[agent] + self.rewards[agent] for agent in owed}


def vanish(self, _):
    if not self.left:
        self.agents = []


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (lambda: turn_based_aec_to_parallel(Nim()), "Give the AEC environment itself"),
        (having(Nim, possible_agents=()), "possible_agents must list"),
        (having(Nim, possible_agents=range(1001)), "1,001 possible_agents, and raybow seats 1,000"),
        (having(Nim, action_space=lambda self, agent: {}[agent]), r"action_space\('first'\) must give"),
        (having(Nim, action_space=lambda *_: spaces.Box(-np.inf, np.inf)), "unbounded"),
        (after(Nim, "reset", lambda self, _: delattr(self, "truncations")), "truncations must be a dict"),
        (after(Nim, "step", lambda self, _: setattr(self, "agent_selection", "third")), "has 'third', which"),
        (after(Nim, "step", lambda self, _: setattr(self, "rewards", [0, 0])), "rewards must be a dict"),
        (after(Nim, "step", lambda self, _: self.rewards.update(first=np.nan)), "reward of 'first' is nan"),
        (after(Nim, "step", vanish), "has left agents without a last turn"),
        (having(Nim, _was_dead_step=lambda *_: None), "still in agents after its step"),
        (having(Nim, _was_dead_step=lambda _, action: action + 1), r"step\(None\) failed"),
        (having(Duel, step=never_forgets), r"_cumulative_rewards\[agent\] = 0"),
        (after(Posts, "reset", lambda _, result: result[0]), "must return observations, infos, but it"),
        (after(Posts, "step", lambda _, result: result[:4]), "returned 4 values"),
        (after(Posts, "step", lambda _, r: (r[0], 1.0, *r[2:])), r"rewards from step\(\) must be a dict"),
        (after(Posts, "step", lambda _, r: (r[0], {0: 1}, *r[2:])), "no reward for 1"),
        (after(Posts, "step", lambda _, r: ({}, *r[1:])), "0 has no observation"),
        (after(Posts, "step", lambda _, r: (*r[:2], {}, *r[3:])), "neither terminated nor truncated"),
        (
            after(Posts, "step", lambda _, r: ({}, r[1], {}, dict.fromkeys(r[1], True), {})),
            "final observation",
        ),
    ],
)
def test_a_broken_game_is_refused_with_the_cause(env, words):
    with pytest.raises(UsageError, match=words):
        resolve(None, env, {})


def test_a_missing_table_is_named_through_wrappers_too():
    broken = after(Nim, "reset", lambda self, _: delattr(self, "infos"))
    with pytest.raises(UsageError, match="infos must be a dict"):
        resolve(None, lambda: OrderEnforcingWrapper(broken()), {})


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Posts, {"game.kind": "minimax"}, "needs two seats that move in turn"),
        (Nim, {"game.kind": "minimax", "env.frame_stack": 2}, "needs two seats"),
        (Nim, {"eval.opponent": "randon"}, "randon is no run directory"),
        (Nim, {"eval.opponent": "math:tau"}, "must be a function"),
        (Nim, {"eval.opponent": "math:flor"}, "Did you mean 'floor'"),
        ("CartPole-v1", {"eval.opponent": "random"}, "eval.opponent is for PettingZoo's games"),
        ("CartPole-v1", {"game.kind": "team"}, "game.kind is for"),
        ("classic/tictactoe_v4", {}, "Did you mean 'classic/tictactoe-v3'"),
    ],
)
def test_settings_that_do_not_fit_the_game_are_refused(env, settings, words):
    with pytest.raises(UsageError, match=words):
        resolve(None, env, settings)

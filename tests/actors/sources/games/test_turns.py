"""The turns that a game is read as, where seats leave early, wait, or play several rounds."""

import numpy as np
import pytest
from game_envs import Nim, Relay
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec
from pettingzoo.utils.wrappers import MultiEpisodeEnv, MultiEpisodeParallelEnv

from raybow.actors.sources.envs.check import check
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.games.seated import SeatedGame
from raybow.common.errors import UsageError


class Scripted(ParallelEnv):
    """Three steps. `early` gets 1 and leaves after the first, and the last pays both 9."""

    possible_agents = ("early", "late")
    metadata = {}  # noqa: RUF012

    def __init__(self, end="terminated", waits=lambda agent, time: False):
        self.end, self.waits, self.played, self.shown = end, waits, [], np.zeros(1, np.float32)

    def observation_space(self, agent):
        return spaces.Dict(time=spaces.Box(0, 3, (1,)), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.show(), {agent: {} for agent in self.agents}

    def show(self):
        self.shown[:] = self.time
        masks = {agent: np.int8([0, not self.waits(agent, self.time)]) for agent in self.agents}
        return {agent: {"time": self.shown, "action_mask": mask} for agent, mask in masks.items()}

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        self.played.append(dict(actions))
        self.time += 1
        out = {agent: bool(agent == "early" and self.end) or self.time == 3 for agent in self.agents}
        rewards = dict.fromkeys(self.possible_agents, 9 * (self.time == 3))
        rewards["early"] += self.time == 1
        ends = out, dict.fromkeys(out, False)
        result = (
            self.show(),
            rewards,
            *ends[:: -1 if self.end == "truncated" else 1],
            {key: {} for key in out},
        )
        self.agents = [agent for agent in self.agents if not out[agent]]
        return result


class PaidLater(Relay):
    """`early` goes on getting its 1 for each move after it has left."""

    def step(self, action):
        super().step(action)
        if action is not None:
            self.rewards["early"] = 1


def turns_of(env):
    game = SeatedGame(env, 0)
    game.reset()
    turns = [game.turn]
    while not game.turn.last:
        game.step(1)
        turns.append(game.turn)
    paid = sum(turn.paid for turn in turns if turn.paid is not None)
    assert [sum(turn.reward for turn in turns if turn.seat == seat) for seat in range(len(paid))] == [*paid]
    return turns


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_a_seat_that_has_left_gets_what_it_is_paid_later_on_its_last_turn(end):
    first, last = (turn for turn in turns_of(Scripted(end)) if turn.seat == 0)
    assert (first.reward, last.reward, getattr(last, end)) == (0, 10, True)
    assert last.terminated or last.observation["time"] == 1


def test_so_does_a_seat_of_a_game_in_turn():
    assert [turn.reward for turn in turns_of(PaidLater()) if turn.seat == 0] == [0, 4]


@pytest.mark.parametrize("api", [lambda env: env, parallel_to_aec])
def test_a_seat_whose_mask_allows_nothing_has_no_move_in_that_step(api):
    env = Scripted(None, waits=lambda agent, time: time == 1 or (agent, time) == ("early", 0))
    moves = [(turn.seat, turn.reward) for turn in turns_of(api(env)) if not turn.leaving]
    assert moves == [(1, 0), (0, 1), (1, 0)]
    if api is not parallel_to_aec:
        assert env.played == [{"late": 1}, {}, {"early": 1, "late": 1}]
    report = check(EnvMaker(lambda: api(Scripted(None, env.waits))), steps=20)
    assert (report.faults, report.episode_returns[0].tolist()) == ([], [10, 9])


def test_a_game_in_which_no_seat_ever_has_a_move_is_refused():
    with pytest.raises(UsageError, match="allow no seat a move"):
        turns_of(Scripted(waits=lambda *_: True))


@pytest.mark.parametrize(
    ("make", "returns"),
    [
        (lambda: MultiEpisodeEnv(Nim(3), 4), [4, -4]),
        (lambda: MultiEpisodeEnv(Relay(), 4), [4, 32, 64]),
        (lambda: MultiEpisodeParallelEnv(Scripted(), 4), [40, 36]),
    ],
)
def test_several_rounds_are_one_episode(make, returns):
    assert sum(turn.paid for turn in turns_of(make()) if turn.paid is not None).tolist() == returns

"""Reads a simulator that owns its loop, and asks for several agents, as one turn after another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raybow.actors.sources.envs.own_loop import Decision, Ending, OwnLoop, TimeLimit, last_look
from raybow.actors.sources.envs.reading import ELAPSED, to_float
from raybow.actors.sources.games.turns import Episode, Idle, Seats, Turn
from raybow.common.errors import UsageError


class AskingGame:
    """As much of a PettingZoo game as `declared` reads."""

    def __init__(self, env: OwnLoop, agents: Sequence[Any]) -> None:
        self.loop, self.possible_agents, self.close = env, list(agents), env.close

    def observation_space(self, agent: Any) -> Any:
        return self.loop.space_of(self.loop.observation_space, agent)

    def action_space(self, agent: Any) -> Any:
        return self.loop.space_of(self.loop.action_space, agent)


def as_they_ask(game: AskingGame, seats: Seats, seed: int | None, idle: Idle) -> Episode:
    """Each agent hears of its pay when it next asks. So only whole returns say who gained from whom."""
    by_name = {str(agent): number for agent, number in seats.items()}
    returns, latest = np.zeros(len(seats)), dict[int, Decision]()

    def seat_of(agent: Any) -> int:
        if agent is None or str(agent) not in by_name:
            raise UsageError(
                f"The simulator names the agent {agent!r}, but its agents are {', '.join(by_name)}. List "
                "them all as from_loop(..., agents=[...])."
            )
        return by_name[str(agent)]

    asked: Decision | Ending = game.loop.begin(seed)
    while isinstance(asked, Decision):
        seat, reward = seat_of(asked.agent), to_float(asked.reward, "reward", 0.0)
        info = {key: x for key, x in asked.info.items() if seat in latest or key != ELAPSED}
        returns[seat], latest[seat] = returns[seat] + reward, asked
        asked = game.loop.go_on(
            (yield Turn(seat, asked.observation, info, reward, False, False, None, False))
        )

    def by_seat(value: Any) -> dict[int, Any]:
        return (
            {seat_of(k): x for k, x in value.items()}
            if isinstance(value, Mapping)
            else dict.fromkeys(latest, value)
        )

    limit = asked.result if isinstance(asked.result, TimeLimit) else None
    if limit and limit.observation is not None:
        raise UsageError("With several agents, a TimeLimit takes only a reward.")
    rewards = {
        n: to_float(x, "reward", 0.0) for n, x in by_seat(limit.reward if limit else asked.result).items()
    }
    returns[list(rewards)] += list(rewards.values())
    for count, (seat, last) in enumerate(latest.items(), start=1):
        observation, info = last_look(limit, last) if limit else (None, {})
        ends = count == len(latest)
        yield Turn(
            seat,
            observation,
            info,
            rewards.get(seat, 0.0),
            not limit,
            bool(limit),
            returns if ends else None,
            ends,
        )

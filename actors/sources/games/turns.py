"""Reads an episode of either of PettingZoo's APIs as one turn after another, and names what breaks them."""

import math
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from raybow.actors.sources.envs.faults import describe
from raybow.actors.sources.envs.reading import NO_FINAL_OBSERVATION, to_float
from raybow.actors.sources.envs.wrappers import is_a
from raybow.common.errors import UsageError

Seats = dict[Any, int]
"""The number of each of `possible_agents`."""


class Turn(NamedTuple):
    """A seat is to move, or it learns that it is out."""

    seat: int
    observation: Any
    info: Any
    reward: float  # its own, since its last turn
    terminated: bool
    truncated: bool
    paid: np.ndarray | None  # to each seat, if the game has stepped since the turn before this one
    last: bool  # of the episode

    @property
    def leaving(self) -> bool:
        return self.terminated or self.truncated


Episode = Generator[Turn, Any, None]
"""Is sent each turn's action."""


def broken(cause: str) -> UsageError:
    return UsageError(f"The environment breaks PettingZoo's protocol: {cause}")


def in_turn(env: Any, seats: Seats, seed: int | None) -> Episode:
    env.reset(seed=seed)
    owed, paid = np.zeros(len(seats)), None
    while True:
        try:
            agents, agent = set(env.agents), env.agent_selection
            seat = _seat(seats, agent, "agent_selection")
            if agent not in agents:
                raise broken(f"agent_selection is {agent!r}, which is not in agents.")
            observation, told, terminated, truncated, info = env.last()
        except (AttributeError, LookupError, TypeError):
            _require_state(env)
            raise
        reward, owed[seat] = float(owed[seat]), 0
        if not math.isclose(to_float(told, "reward", 0.0), reward, rel_tol=1e-4, abs_tol=1e-4):
            raise broken(
                f"last() gives {agent!r} a reward of {told}, but since its last turn `rewards` gave it "
                f"{reward:g}. In step(), set self._cumulative_rewards[agent] = 0 for the one that moves, "
                "set self.rewards anew for all, and then call self._accumulate_rewards()."
            )
        leaving = bool(terminated or truncated)
        ends = bool(terminated), bool(truncated), paid, leaving and len(agents) == 1
        action = yield _checked(Turn(seat, observation, info, reward, *ends), agent)
        if leaving:
            _retire(env, agent)
            paid = None
            agents.remove(agent)
        else:
            env.step(action)
            owed += (paid := _rewards(seats, env.rewards))
        if gone := agents.difference(env.agents):
            raise broken(
                f"{gone.pop()!r} has left agents without a last turn. Set its terminations entry instead, "
                "and let its step(None) call self._was_dead_step(action)."
            )


def all_at_once(env: Any, seats: Seats, seed: int | None) -> Episode:
    """The seats choose one after the other, and see nothing of that until the game steps."""
    observations, infos = _dicts(env.reset(seed=seed), "reset", "observations", "infos")
    if not (movers := list(getattr(env, "agents", ()))):
        raise broken("reset() must put those who play into agents, but there are none.")
    if is_a(env, "turn_based_aec_to_parallel_wrapper"):
        raise UsageError(
            "In this wrapper, seats act when it is not their turn. Give the AEC environment itself."
        )
    actions: dict[Any, Any] = {}
    owed, paid, ends = np.zeros(len(seats)), None, dict[Any, tuple[bool, bool]]()
    while True:
        queue = [*(agent for agent in actions if any(ends[agent])), *movers]
        actions = {}
        for agent in queue:
            seat = _seat(seats, agent, "agents")
            reward, owed[seat] = float(owed[seat]), 0
            flags = *ends.get(agent, (False, False)), paid, not movers and agent == queue[-1]
            turn = Turn(seat, observations.get(agent), infos.get(agent), reward, *flags)
            action, paid = (yield _checked(turn, agent)), None
            if not turn.leaving:
                actions[agent] = action
        names = "observations", "rewards", "terminations", "truncations", "infos"
        observations, rewards, terminations, truncations, infos = _dicts(
            env.step(dict(actions)), "step", *names
        )
        owed += (paid := _rewards(seats, rewards))
        present = dict.fromkeys(env.agents)
        ends = {a: (bool(terminations.get(a)), bool(truncations.get(a))) for a in (*actions, *present)}
        for agent in actions:
            if agent not in rewards:
                raise broken(f"step() gave no reward for {agent!r}, which has just acted.")
            if agent not in present and not any(ends[agent]):
                raise broken(f"{agent!r} has left agents, but is neither terminated nor truncated.")
        movers = [agent for agent in present if not any(ends[agent])]


def _checked(turn: Turn, agent: Any) -> Turn:
    if turn.observation is None and not turn.terminated:
        raise UsageError(NO_FINAL_OBSERVATION) if turn.truncated else broken(f"{agent!r} has no observation.")
    return turn


def _require_state(env: Any) -> None:
    for name in ("agents", "agent_selection"):
        if not hasattr(env, name):
            raise broken(f"reset() must set {name}.")
    core = getattr(env, "unwrapped", env)  # Wrappers hide the private one.
    for name in ("rewards", "_cumulative_rewards", "terminations", "truncations", "infos"):
        table = getattr(env, name, getattr(core, name, None))
        if not isinstance(table, Mapping) or env.agent_selection not in table:
            raise broken(f"{name} must be a dict with an entry for each of agents, from reset() on.")


def _retire(env: Any, agent: Any) -> None:
    fix = "For an agent that is terminated or truncated, step() must only call self._was_dead_step(action)."
    try:
        env.step(None)
    except Exception as error:
        raise broken(f"step(None) failed for {agent!r}, which is out. {fix}\n{describe(error)}") from None
    if agent in env.agents:
        raise broken(f"{agent!r} is out, but still in agents after its step(None). {fix}")


def _seat(seats: Seats, agent: Any, where: str) -> int:
    if agent not in seats:
        raise broken(f"{where} has {agent!r}, which is not in possible_agents.")
    return seats[agent]


def _rewards(seats: Seats, rewards: Any) -> np.ndarray:
    if not isinstance(rewards, Mapping):
        raise broken(f"rewards must be a dict by agent, but it is {rewards!r:.80}.")
    paid = np.zeros(len(seats))
    for agent, reward in rewards.items():
        paid[_seat(seats, agent, "rewards")] = number = to_float(reward, "reward", 0.0)
        if not math.isfinite(number):
            raise UsageError(f"The reward of {agent!r} is {number}.")
    return paid


def _dicts(result: Any, method: str, *names: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        got = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise broken(f"{method}() must return {', '.join(names)}, but it returned {got}.")
    for name, value in zip(names, result, strict=True):
        if not isinstance(value, Mapping):
            raise broken(f"the {name} from {method}() must be a dict by agent, but are {value!r:.80}.")
    return tuple(result)

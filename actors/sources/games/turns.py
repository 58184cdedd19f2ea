"""Reads an episode of either of PettingZoo's APIs as one turn after another, and names what breaks them."""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from raybow.actors.sources.envs.faults import describe
from raybow.actors.sources.envs.reading import NO_FINAL_OBSERVATION, to_float
from raybow.actors.sources.envs.wrappers import is_a
from raybow.common.errors import UsageError

Seats = dict[Any, int]
"""The number of each of `possible_agents`."""


class Turn(NamedTuple):
    """A seat is to move, or it is told that it is out."""

    seat: int
    observation: Any
    info: Any
    reward: float  # its own, since its last turn
    terminated: bool
    truncated: bool
    paid: np.ndarray | None  # to each seat since the turn before this one; None if the game has not stepped
    last: bool  # of the episode

    @property
    def leaving(self) -> bool:
        return self.terminated or self.truncated


Episode = Generator[Turn, Any, None]
"""Yields turns, and is sent each turn's action."""

Idle = Callable[[Turn], Any]
"""For a seat that has to wait, an action to stand in for its move. `None` for a seat that can move."""

_MOST_STEPS_WITHOUT_A_MOVE = 100_000
_NO_MOVE = (
    "The action masks allow no seat a move. Give a mask a 1 for each legal action, or set env.mask=none if "
    "the entry means something else."
)


def broken(cause: str) -> UsageError:
    return UsageError(f"The environment breaks PettingZoo's protocol: {cause}")


class _Ledger:
    """Keeps what each seat is owed until its next turn.

    A seat that has left may still be paid, as when its team wins later. So its last turn is held back until
    the episode ends or the seat returns.
    """

    def __init__(self, seats: Seats) -> None:
        self._seats, self._owed = seats, np.zeros(len(seats))
        self._paid: np.ndarray | None = None
        self._held: dict[int, Turn] = {}
        self._steps_without_a_move, self._any_move = 0, False

    def pay(self, rewards: Any) -> np.ndarray:
        paid = _rewards(self._seats, rewards)
        self._owed += paid
        self._paid = paid if self._paid is None else self._paid + paid
        self._steps_without_a_move += 1
        if self._steps_without_a_move > _MOST_STEPS_WITHOUT_A_MOVE:
            raise UsageError(_NO_MOVE)
        return paid

    def hold(self, turn: Turn) -> None:
        # The game may write into the same arrays later.
        self._held[turn.seat] = turn if turn.terminated else copy.deepcopy(turn)

    def move(self, turn: Turn) -> Generator[Turn, Any, Any]:
        """Returns the seat's action."""
        if turn.seat in self._held:
            yield from self.release([turn.seat])
        self._steps_without_a_move, self._any_move = 0, True
        return (yield self._settled(turn, False))

    def release(self, seats: Iterable[int] | None = None, *, last: bool = False) -> Episode:
        """The held turns of these seats, by default of all. With `last`, they end the episode."""
        if last and self._steps_without_a_move and not self._any_move:
            raise UsageError(_NO_MOVE)
        for seat in [each for each in self._held if seats is None or each in seats]:
            turn = self._held.pop(seat)
            yield self._settled(turn, last and not self._held)

    def _settled(self, turn: Turn, last: bool) -> Turn:
        reward, paid = float(self._owed[turn.seat]), self._paid
        self._owed[turn.seat], self._paid = 0, None
        return Turn(*turn[:3], reward, turn.terminated, turn.truncated, paid, last)


def in_turn(env: Any, seats: Seats, seed: int | None, idle: Idle) -> Episode:
    env.reset(seed=seed)
    ledger, earned = _Ledger(seats), np.zeros(len(seats))  # The second is what `last()` should report.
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
        if not math.isclose(to_float(told, "reward", 0.0), earned[seat], rel_tol=1e-4, abs_tol=1e-4):
            raise broken(
                f"last() gives {agent!r} a reward of {told}, but since its last turn `rewards` gave it "
                f"{earned[seat]:g}. In step(), set self._cumulative_rewards[agent] = 0 for the one that "
                "moves, set self.rewards anew for all, and then call self._accumulate_rewards()."
            )
        earned[seat] = 0
        turn = _turn(agent, seat, observation, info, terminated, truncated)
        if turn.leaving:
            yield from ledger.release([seat])
            ledger.hold(turn)
            agents.remove(agent)
            if agents and all(_is_out(env, other) for other in agents):
                yield from ledger.release()
            _retire(env, agent, alone=not agents)
            if not agents:  # A wrapper may have started another round.
                yield from ledger.release(last=not env.agents)
        else:
            action = idle(turn)
            env.step((yield from ledger.move(turn)) if action is None else action)
            earned += ledger.pay(env.rewards)
            if len(present := env.agents) < len(seats):
                earned[[number for other, number in seats.items() if other not in present]] = 0
        if gone := agents.difference(env.agents):
            raise broken(
                f"{gone.pop()!r} has left agents without a last turn. Set its terminations entry instead, "
                "and let its step(None) call self._was_dead_step(action)."
            )


class _Moves(dict[Any, Any]):
    """The actions of one step. A seat that waits has none, but a game that looks it up gets a stand-in."""

    def __init__(self) -> None:
        self.waiting: dict[Any, Any] = {}

    def __missing__(self, agent: Any) -> Any:
        return self.waiting[agent]


def all_at_once(env: Any, seats: Seats, seed: int | None, idle: Idle) -> Episode:
    """The seats choose one after the other, and see nothing of that until the game steps."""
    observations, infos = _dicts(env.reset(seed=seed), "reset", "observations", "infos")
    if not (playing := list(getattr(env, "agents", ()))):
        raise broken("reset() must put those who play into agents, but there are none.")
    if is_a(env, "turn_based_aec_to_parallel_wrapper"):
        raise UsageError(
            "In this wrapper, seats act when it is not their turn. Give the AEC environment itself."
        )
    ledger, hides_ends = _Ledger(seats), is_a(env, "MultiEpisodeParallelEnv")
    while playing:
        moves = _Moves()
        for agent in playing:
            turn = _turn(agent, _seat(seats, agent, "agents"), observations.get(agent), infos.get(agent))
            if (action := idle(turn)) is None:
                moves[agent] = yield from ledger.move(turn)
            else:
                moves.waiting[agent] = action
        names = "observations", "rewards", "terminations", "truncations", "infos"
        result = env.step(moves if moves.waiting else dict(moves))
        observations, rewards, terminations, truncations, infos = _dicts(result, "step", *names)
        ledger.pay(rewards)
        present = dict.fromkeys(env.agents)
        for agent in playing:
            if agent not in rewards and agent not in moves.waiting:
                raise broken(f"step() gave no reward for {agent!r}, which has just acted.")
            ends = terminations.get(agent), truncations.get(agent)
            if agent not in present and not any(ends):
                if not hides_ends:
                    raise broken(f"{agent!r} has left agents, but is neither terminated nor truncated.")
                ends = True, False
            if any(ends):
                yield from ledger.release([seats[agent]])
                ledger.hold(_turn(agent, seats[agent], observations.get(agent), infos.get(agent), *ends))
        playing = [agent for agent in present if not (terminations.get(agent) or truncations.get(agent))]
    yield from ledger.release(last=True)


def _turn(
    agent: Any, seat: int, observation: Any, info: Any, terminated: Any = False, truncated: Any = False
) -> Turn:
    """A turn whose rewards the ledger has yet to fill in."""
    if observation is None and not terminated:
        raise UsageError(NO_FINAL_OBSERVATION) if truncated else broken(f"{agent!r} has no observation.")
    return Turn(seat, observation, info, 0.0, bool(terminated), bool(truncated), None, False)


def _is_out(env: Any, agent: Any) -> bool:
    return bool(env.terminations.get(agent) or env.truncations.get(agent))


def _require_state(env: Any) -> None:
    for name in ("agents", "agent_selection"):
        if not hasattr(env, name):
            raise broken(f"reset() must set {name}.")
    core = getattr(env, "unwrapped", env)  # Wrappers hide the private one.
    for name in ("rewards", "_cumulative_rewards", "terminations", "truncations", "infos"):
        table = getattr(env, name, getattr(core, name, None))
        if not isinstance(table, Mapping) or env.agent_selection not in table:
            raise broken(f"{name} must be a dict with an entry for each of agents, from reset() on.")


def _retire(env: Any, agent: Any, *, alone: bool) -> None:
    fix = "For an agent that is terminated or truncated, step() must only call self._was_dead_step(action)."
    try:
        env.step(None)
    except Exception as error:
        raise broken(f"step(None) failed for {agent!r}, which is out. {fix}\n{describe(error)}") from None
    if agent in env.agents and (not alone or _is_out(env, agent)):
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

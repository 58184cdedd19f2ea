"""Shows a simulator that owns its loop, and asks for decisions, as one that is stepped.

Its episode runs in a greenlet: on the caller's thread, with a stack of its own.
"""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from greenlet import GreenletExit, getcurrent, greenlet
from greenlet import error as WrongThread

from raybow.actors.sources.envs.reading import ELAPSED, to_float
from raybow.actors.sources.envs.spaces import converter, to_spec
from raybow.common.errors import UsageError
from raybow.common.specs.action_masks import MASK, MaskFormat
from raybow.common.specs.actions import Actions
from raybow.common.specs.game import own_mask

_MOST_EMPTY_EPISODES = 1_000
_EPISODES_TO_MEET_ALL, _DECISIONS_TO_MEET_ALL = 20, 3_000


class TimeLimit(NamedTuple):
    """What `simulate` returns if the episode was cut off, and would have gone on.

    With an `observation` of how things then stand, the last decision is learnt from too. By default, as much
    time has `elapsed` as before that decision.
    """

    reward: Any = 0.0
    observation: Any = None
    mask: Any = None
    elapsed: float | None = None


class Decision(NamedTuple):
    """The arguments of `decide`."""

    observation: Any
    reward: Any
    mask: Any
    agent: Any
    elapsed: float

    @property
    def info(self) -> dict[str, Any]:
        return {ELAPSED: self.elapsed} if self.mask is None else {ELAPSED: self.elapsed, MASK: self.mask}


class Ending(NamedTuple):
    """What `simulate` has returned."""

    result: Any


class _Stacks:
    """Who is to be woken next. A simulator may ask from greenlets of its own."""

    caller: greenlet
    asker: greenlet | None = None
    unwinding = over = False

    def decide(
        self, observation: Any, reward: Any = 0.0, mask: Any = None, agent: Any = None, elapsed: float = 1.0
    ) -> Any:
        if self.over:  # A process that was left waiting is being collected, maybe within another episode.
            raise GeneratorExit
        if self.unwinding:
            raise GreenletExit
        self.asker = getcurrent()
        try:
            return self.caller.switch(Decision(observation, reward, mask, agent, elapsed))
        except WrongThread:
            raise UsageError("decide was called on another thread than simulate.") from None

    def run(self, simulate: Callable[..., Any], seed: int) -> Ending:
        try:
            return Ending(simulate(self.decide, seed))
        finally:
            self.over, self.asker = True, None


class Episode:
    """One call of `simulate`."""

    def __init__(self, simulate: Callable[..., Any], seed: int) -> None:
        self._stacks = stacks = _Stacks()
        self._stack = greenlet(lambda *_: stacks.run(simulate, seed))

    def go_on(self, action: Any = None) -> Decision | Ending:
        """Until the next decision is due. What the simulator raises is raised here."""
        stacks = self._stacks
        stacks.caller = getcurrent()
        return (self._stack if stacks.asker is None else stacks.asker).switch(action)

    def abandon(self) -> None:
        """Unwinds it, with its `finally` blocks."""
        self._stacks.unwinding, self._stacks.asker = True, None
        if self._stack:
            with contextlib.suppress(WrongThread):  # Then its own thread does that, once it is dropped.
                self._stack.throw()


class OwnLoop(gymnasium.Env):
    """What `from_loop` gives. With one agent it is a whole Gymnasium environment."""

    def __init__(
        self,
        simulate: Callable[..., Any],
        observation_space: Any,
        action_space: Any,
        agents: Sequence[Any] = (),
    ) -> None:
        self.simulate, self.agents = simulate, tuple(agents)
        self.observation_space, self.action_space = observation_space, action_space
        self._episode: Episode | None = None
        self._latest: Decision
        self._owed = 0.0

    def begin(self, seed: int | None) -> Decision:
        """The first decision of the next episode that has one."""
        gymnasium.Env.reset(self, seed=seed)
        for _ in range(_MOST_EMPTY_EPISODES):
            self.close()
            self._episode = Episode(
                self.simulate, int(self.np_random.integers(2**31)) if seed is None else seed
            )
            if isinstance(first := self._episode.go_on(), Decision):
                return first
            seed = None
        raise UsageError(f"simulate returned {_MOST_EMPTY_EPISODES:,} times in a row without calling decide.")

    def go_on(self, action: Any) -> Decision | Ending:
        if self._episode is None:
            raise UsageError("No episode is running. Call reset first.")
        if type(following := self._episode.go_on(action)) is Ending:
            self._episode = None
        return following

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._latest = first = _alone(self.begin(seed))
        self._owed = to_float(first.reward, "reward", 0.0)
        return first.observation, first.info

    def take_opening_reward(self) -> float:
        """What was paid before the first decision. Unless it is taken, the first step pays it."""
        owed, self._owed = self._owed, 0.0
        return owed

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        following, owed, self._owed = self.go_on(action), self._owed, 0.0
        if isinstance(following, Decision):
            self._latest = _alone(following)
            return (
                following.observation,
                owed + to_float(following.reward, "reward", 0.0),
                False,
                False,
                following.info,
            )
        if not isinstance(result := following.result, TimeLimit):
            return (
                self._latest.observation,
                owed + to_float(result, "result of simulate", 0.0),
                True,
                False,
                {},
            )
        observation, info = last_look(result, self._latest)
        return observation, owed + to_float(result.reward, "reward", 0.0), False, True, info

    def close(self) -> None:
        episode, self._episode = self._episode, None
        if episode is not None:
            episode.abandon()

    def space_of(self, which: Any, agent: Any) -> Any:
        return which[agent] if type(which) is dict else which

    def meet_agents(self) -> tuple[Any, ...]:
        """Those that ask in some random episodes, in order of their names. Empty for a lone agent."""
        rng, met, decisions = np.random.default_rng(0), dict[Any, MaskFormat](), 0
        convert = converter(spec := to_spec(self.action_space, "action"))
        with contextlib.closing(copy.copy(self)) as own:
            for seed in range(_EPISODES_TO_MEET_ALL):
                asked: Decision | Ending = own.begin(seed)
                while isinstance(asked, Decision) and (decisions := decisions + 1) < _DECISIONS_TO_MEET_ALL:
                    if asked.agent is None:
                        return ()
                    masks = met.setdefault(asked.agent, MaskFormat(Actions.from_dm_env(spec), short=True))
                    mask = own_mask(asked.observation) if asked.mask is None else asked.mask
                    legal = np.ones(masks.size, bool) if mask is None else masks.read(mask)
                    asked = own.go_on(convert(masks.actions.decode(masks.random(rng, legal[None])[0])))
        return tuple(sorted(met, key=str))


def last_look(limit: TimeLimit, latest: Decision) -> tuple[Any, dict[str, Any]]:
    """The final observation and info. With no time in the info, the last decision is not learnt from."""
    if limit.observation is None:
        return latest.observation, {} if latest.mask is None else {MASK: latest.mask}
    elapsed = latest.elapsed if limit.elapsed is None else limit.elapsed
    return limit.observation, latest._replace(mask=limit.mask, elapsed=elapsed).info


def _alone(decision: Decision) -> Decision:
    if decision.agent is not None:
        raise UsageError(
            f"decide was called for the agent {decision.agent!r}, but the first call named none. Name the "
            "agent in every call, and list them all as from_loop(..., agents=[...])."
        )
    return decision


def from_loop(
    simulate: Callable[[Callable[..., Any], int], Any],
    observation_space: Any,
    action_space: Any,
    *,
    agents: Sequence[Any] | None = None,
) -> OwnLoop:
    """An environment for a simulator that runs by itself, and asks when a decision is due.

    Args:
        simulate: `simulate(decide, seed)` runs one episode. It calls
            `decide(observation, reward=0.0, mask=None, agent=None, elapsed=1.0)` for each action, where
            `reward` and `elapsed` count since that agent's last decision. It returns the reward since the
            last decision, or `None`, or a `TimeLimit`. Several agents each get that reward, unless it is a
            dict by agent.
        observation_space: A Gymnasium space, or a dict of them by agent.
        action_space: The same.
        agents: All who may ever ask. By default, those who ask in some random episodes.
    """
    if not callable(simulate):
        raise UsageError(
            f"from_loop needs a function simulate(decide, seed), not a {type(simulate).__name__}."
        )
    by_agent = [list(x) for x in (observation_space, action_space) if type(x) is dict]
    for space in (observation_space, action_space):
        for each in space.values() if type(space) is dict else [space]:
            if not isinstance(each, gymnasium.Space) and not hasattr(each, "sample"):
                raise UsageError(f"from_loop needs Gymnasium spaces, but one is a {type(each).__name__}.")
    return OwnLoop(simulate, observation_space, action_space, agents or next(iter(by_agent), ()))

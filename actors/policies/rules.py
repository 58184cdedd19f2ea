"""Policies that choose for one simulator at a time, from its own observations: a user's rule, for one."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from raybow.actors.sources.envs.faults import describe
from raybow.actors.sources.protocol import Moves, Source, Turns, Viewpoint
from raybow.common.errors import UsageError
from raybow.common.utils import heartbeat
from raybow.common.utils.user_code import load_object

_OFFERED = ("mask", "info", "agent")


class Player(Protocol):
    """Chooses for one simulator."""

    name: str

    def reset(self) -> None:
        """Called before each episode."""

    def act(self, viewpoint: Viewpoint) -> Any:
        """An action in the simulator's own form."""


class RulePolicy:
    """Gives each simulator a `Player` of its own, and checks their actions."""

    def __init__(self, source: Source, make_player: Callable[[], Player]) -> None:
        self._source, self._masks = source, source.masks
        self._players: dict[int, Player] = defaultdict(
            make_player, {n: make_player() for n in range(source.size)}
        )
        self._to_reset = np.ones(source.streams // source.seats, bool)

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        simulators = turns.streams // self._source.seats
        self._to_reset[simulators] |= turns.episodes.first
        numbers, exact = np.zeros_like(forced), {}
        for row in np.flatnonzero(turns.asked).tolist():
            player = self._players[simulators[row]]
            if self._to_reset[simulators[row]]:
                player.reset()
            numbers[row], exact[row] = self._ask(player, row, turns.legal[row, None])
            heartbeat.beat()
        self._to_reset[simulators] &= ~turns.asked
        return Moves.plain(numbers)._replace(exact=exact if any(self._masks.actions.continuous) else {})

    def _ask(self, player: Player, row: int, legal: np.ndarray) -> tuple[np.ndarray, Any]:
        """The indices of the nearest action, and the rule's own action."""
        viewpoint = self._source.viewpoint(row)
        own, whose = player.act(viewpoint), "" if viewpoint.agent is None else f" of {viewpoint.agent}"
        if (numbers := viewpoint.actions.encode(own)) is None:
            raise UsageError(
                f"{player.name} played {own!r:.80}, but the actions{whose} are: "
                f"{viewpoint.actions.describe()}."
            )
        if (action := viewpoint.widen(own)) is not own:
            numbers = self._masks.actions.encode(action)
        if numbers is None or not self._masks.allows(legal, numbers[None])[0]:
            pointer = self._source.envs.spec.pointer
            absent = f"is no row of {pointer.at!r}, or " if pointer else ""
            raise UsageError(
                f"{player.name} played {own!r:.80}, which {absent}the mask{whose} forbids. A rule gets it if "
                "it takes `mask`."
            )
        return numbers, action


class Rule:
    """A user's function or class as a `Player`. What it raises becomes a `UsageError` with its traceback."""

    def __init__(self, reference: str) -> None:
        self.name = f"The rule {reference}"
        found = load_object(reference)
        self._rule = self._call(found) if inspect.isclass(found) else found
        self._act = self._rule if callable(self._rule) else getattr(self._rule, "act", None)
        if not callable(self._act):
            raise UsageError(
                f"{self.name} must be a function, or a class with __call__ or act, that takes an "
                "observation and returns an action."
            )
        self._wanted = [
            name for name in _OFFERED if name in list(inspect.signature(self._act).parameters)[1:]
        ]

    def reset(self) -> None:
        if hasattr(self._rule, "reset"):
            self._call(self._rule.reset)

    def act(self, viewpoint: Viewpoint) -> Any:
        offered = {name: getattr(viewpoint, name) for name in self._wanted}
        return self._call(self._act, viewpoint.observation, **offered)

    def _call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self.name} failed:\n{describe(error)}") from None

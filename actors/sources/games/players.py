"""Who can sit at the other seats of one game: chance, a user's rule, or a stored policy."""

import copy
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from raybow.actors.rules import Rule
from raybow.actors.sources.games.turns import Turn
from raybow.common.errors import UsageError
from raybow.common.specs.game import Seating, own_mask

if TYPE_CHECKING:
    from raybow.common.policy import Policy


class Player(Protocol):
    def reset(self) -> None: ...

    def act(self, turn: Turn) -> Any:
        """A legal action of the seat's own."""


class RandomPlayer:
    def __init__(self, seating: Seating, seed: int) -> None:
        self._seating, self._rng = seating, np.random.default_rng([seed, 1])

    def reset(self) -> None:
        """It has no memory."""

    def act(self, turn: Turn) -> Any:
        masks = self._seating.mask_format(turn.seat)
        legal = self._seating.legal(turn.seat, own_mask(turn.observation, turn.info))
        return masks.actions.decode(masks.random(self._rng, legal[None])[0])


class RulePlayer:
    def __init__(self, seating: Seating, reference: str) -> None:
        self._seating, self._rule = seating, Rule(reference)

    def reset(self) -> None:
        self._rule.reset()

    def act(self, turn: Turn) -> Any:
        mask, agent = own_mask(turn.observation, turn.info), self._seating.game.seats[turn.seat].name
        action = self._rule.act(turn.observation, mask=mask, info=turn.info, agent=agent)
        masks, played = (
            self._seating.mask_format(turn.seat),
            f"The rule {self._rule.name} played {action!r:.80}",
        )
        if (numbers := masks.actions.encode(action)) is None:
            raise UsageError(f"{played}, but the actions of {agent} are: {masks.actions.describe()}.")
        if not masks.allows(self._seating.legal(turn.seat, mask)[None], numbers[None])[0]:
            raise UsageError(
                f"{played}, which the mask of {agent} forbids. A rule gets it if it takes `mask`."
            )
        return action


class PolicyPlayer:
    def __init__(self, seating: Seating, policy: "Policy") -> None:
        """The copy shares the compiled network."""
        self._names, self._policy = seating.game.names, copy.copy(policy)
        self.reset()

    def reset(self) -> None:
        self._policy.reset()

    def act(self, turn: Turn) -> Any:
        return self._policy.act(turn.observation, own_mask(None, turn.info), self._names[turn.seat])

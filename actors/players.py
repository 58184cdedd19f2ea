"""Who can play in an environment with one agent besides the network: a rule, a stored policy, or chance."""

import copy
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from raybow.actors.rules import Rule
from raybow.actors.sources.envs.protocol import BatchedEnv, Steps, View
from raybow.common.errors import UsageError

if TYPE_CHECKING:
    from raybow.common.policy import Policy


_TRIAL_STEPS, _TRIAL_STREAMS = 60, 4


class SoloPlayer(Protocol):
    """For one environment."""

    name: str

    def reset(self) -> None: ...

    def act(self, view: View, legal: np.ndarray) -> Any:
        """An action in the environment's own form."""


class SoloRule:
    def __init__(self, reference: str) -> None:
        self._rule, self.name = Rule(reference), f"The rule {reference}"
        self.reset = self._rule.reset

    def act(self, view: View, legal: np.ndarray) -> Any:
        return self._rule.act(view.observation, mask=view.mask, info=view.info)


class SoloPolicy:
    name = "The stored policy"

    def __init__(self, policy: "Policy") -> None:
        """The copy shares the compiled network."""
        self._policy = copy.copy(policy)
        self.reset = self._policy.reset

    def act(self, view: View, legal: np.ndarray) -> Any:
        return self._policy.act(view.observation, view.mask)


class SoloRandom:
    name = "Chance"

    def __init__(self, envs: BatchedEnv, seed: int) -> None:
        self._masks, self._rng = envs.spec.mask_format(), np.random.default_rng([seed, 2])

    def reset(self) -> None:
        """It has no memory."""

    def act(self, view: View, legal: np.ndarray) -> Any:
        return self._masks.actions.decode(self._masks.random(self._rng, legal[None])[0])


class Players:
    """One for each stream of a batch. Each sees its episodes from their first step on."""

    def __init__(self, envs: BatchedEnv, players: Sequence[SoloPlayer]) -> None:
        self._envs, self._players, self._masks = envs, players, envs.spec.mask_format()
        self._rng = np.random.default_rng(0)

    def act(self, steps: Steps, rows: np.ndarray) -> tuple[np.ndarray, dict[int, Any]]:
        """For the `rows` that are marked: the nearest numbers, and the actions as they came.

        The others get a legal action, since a vector steps them too.
        """
        actions, exact = self._masks.actions, {}
        legal, first = steps.legal(self._masks), steps.first
        numbers = self._masks.random(self._rng, legal).astype(np.int32)
        for row in np.flatnonzero(rows & (first | ~steps.ended)).tolist():
            player = self._players[row]
            if first[row]:
                player.reset()
            exact[row] = action = player.act(self._envs.view(row), legal[row])
            if (encoded := actions.encode(action)) is None:
                raise UsageError(
                    f"{player.name} played {action!r:.80}, but the actions are: {actions.describe()}."
                )
            if not self._masks.allows(legal[row, None], encoded[None])[0]:
                raise UsageError(
                    f"{player.name} played {action!r:.80}, which the mask forbids. A rule gets it if it "
                    "takes `mask`."
                )
            numbers[row] = encoded
        return numbers, exact if any(actions.continuous) else {}

    def try_out(self, seconds: float) -> None:
        """Raises what a few steps show to be wrong."""
        steps, rows = self._envs.reset(), np.arange(self._envs.size) < _TRIAL_STREAMS
        deadline = time.monotonic() + seconds
        for _ in range(_TRIAL_STEPS):
            numbers, _ = self.act(steps, rows)
            if time.monotonic() > deadline:
                return
            steps = self._envs.step(numbers, rows)

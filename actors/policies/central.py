"""The policy of a network in the inference worker."""

import numpy as np

from raybow.actors.inference.link import Link
from raybow.actors.policies.streams import StreamStates
from raybow.actors.sources.protocol import Moves, Source, Turns
from raybow.common.messages import SharedWeights
from raybow.common.networks.architecture import Architecture


class CentralPolicy:
    """The streams' state stays here, so that none is lost with the inference worker.

    A step for which no answer comes is played at random, and counts as exploration.
    """

    def __init__(
        self,
        architecture: Architecture,
        source: Source,
        link: Link,
        rng: np.random.Generator,
        *,
        earlier: bool = False,
    ) -> None:
        """With `earlier`, it asks for the moves of a game's earlier policy."""
        self._link, self._masks, self._rng, self._earlier = link, source.masks, rng, earlier
        self._states, self._idle = StreamStates(architecture, source), Moves.none(source, architecture.memory)
        self.version: tuple[int, int] | None = None

    def want(self, weights: SharedWeights) -> None:
        """The inference worker is sent them too."""
        self.version = self.version or weights.version

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        if not np.count_nonzero(turns.asked):
            return self._idle
        state, idle = self._states.advance(turns), self._idle
        if (answer := self._link.ask(state, turns.legal, forced, earlier=self._earlier)) is None:
            actions, explored, memory = (
                self._by_chance(turns, forced),
                np.ones_like(turns.asked),
                state.memory,
            )
        else:
            self.version, actions, explored, memory = answer
        self._states.remember(turns, memory)
        return Moves(actions, explored, idle.learnt, idle.guided, memory[:, : idle.memory.shape[1]])

    def _by_chance(self, turns: Turns, forced: np.ndarray) -> np.ndarray:
        """An action that is forced only in part is drawn whole, since a mask may tie its parts together."""
        actions = self._masks.random(self._rng, turns.legal).astype(np.int32)
        whole = (forced.reshape(len(forced), -1) >= 0).all(axis=1)
        actions[whole] = forced[whole]
        return actions

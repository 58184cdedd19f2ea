"""Whether actors can have their actions from the inference worker, and which weights it is to get."""

from typing import NamedTuple

from raybow.actors.inference.protocol import Endpoint
from raybow.common.messages import SharedWeights


class Follow(NamedTuple):
    """Each only when it is new to the inference worker."""

    weights: SharedWeights | None
    past: SharedWeights | None


class InferenceState:
    """Like an actor, the worker gets new weights only while there is play."""

    def __init__(self, *, central: bool) -> None:
        self._central = central
        self.endpoint: Endpoint | None
        self.lost()

    @property
    def is_up(self) -> bool:
        """Also true where the actors have networks of their own."""
        return self._has_weights or not self._central

    def ready(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def lost(self) -> None:
        self.endpoint = None
        self._sent = Follow(None, None)
        self._has_weights = self._busy = self._used = False

    def used(self) -> None:
        self._used = True

    def followed(self, has_weights: bool) -> None:
        self._busy, self._has_weights = False, has_weights

    def next_order(self, weights: SharedWeights | None, past: SharedWeights | None) -> Follow | None:
        if self.endpoint is None or self._busy or (self._has_weights and not self._used):
            return None
        now = Follow(weights, past)
        order = Follow(*(None if new is sent else new for new, sent in zip(now, self._sent, strict=True)))
        if order.weights is None and order.past is None:
            return None
        self._sent, self._busy, self._used = now, True, False
        return order

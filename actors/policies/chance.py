"""The policy that takes every legal action with the same probability."""

import numpy as np

from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.specs.action_masks import MaskFormat


class RandomPolicy:
    def __init__(self, masks: MaskFormat, seed: int) -> None:
        self._masks, self._rng = masks, np.random.default_rng([seed, 1])

    def act(self, turns: Turns, forced: np.ndarray) -> Moves:
        return Moves.plain(self._masks.random(self._rng, turns.legal))

"""Takes an actor's chunks to the replay."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from raybow.common.config import Config
from raybow.common.errors import RunError
from raybow.common.items import Chunk
from raybow.replay.inserter import Inserter
from raybow.replay.layout import Layout


class Sender:
    def __init__(
        self, config: Config, layout: Layout, first_priorities: Callable[[Chunk], np.ndarray] | None = None
    ) -> None:
        self._layout, self._first_priorities = layout, first_priorities
        self._inserter = Inserter(config.supervision.hang_seconds / 2)
        self.connect, self.flush = self._inserter.connect, self._inserter.flush
        self.waited_seconds = 0.0  # for shards to take chunks

    def steps_in(self, chunk: Chunk) -> int:
        return chunk.size * self._layout.item.steps

    def send(self, chunk: Chunk, turn: int) -> Counter[int]:
        """Returns its steps, by the shard that got them."""
        priorities = self._first_priorities(chunk) if self._first_priorities else None
        if not all(np.isfinite(x).all() for x in (*chunk.items.values(), priorities) if x is not None):
            raise RunError("An actor met rewards or observations too large for float32. Scale them down.")
        stored, started = self._layout.as_stored(chunk), time.monotonic()
        shard = self._inserter.send(stored, priorities, turn)
        self.waited_seconds += time.monotonic() - started
        return Counter({} if shard is None else {shard: self.steps_in(chunk)})

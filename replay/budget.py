"""Stops the growth of a shard's compressed frames before the machine's memory runs out."""

import math
from collections.abc import Callable

from raybow.common.utils.memory import Memory, machine_memory

_LOOK_EVERY_BYTES = 16 * 2**20
# Ray's own monitor starts to kill workers when 5% are left.
_SPARE_SHARE, _MOST_SPARE_BYTES = 0.1, 16 * 2**30


class MemoryBudget:
    """Goes by what is free, so it allows for other shards and other programs."""

    def __init__(self, memory: Callable[[], Memory] = machine_memory) -> None:
        self.limit = math.inf
        self._memory = memory
        self._next_look = _LOOK_EVERY_BYTES

    def allows(self, size: int) -> bool:
        """The size at which memory is first found short becomes the limit for good."""
        if self._next_look <= size <= self.limit:
            total, available = self._memory()
            self._next_look = size + _LOOK_EVERY_BYTES
            if available < min(_SPARE_SHARE * total, _MOST_SPARE_BYTES):
                self.limit = size
        return size <= self.limit

"""For streams that do not step together, as the seats of games."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from raybow.actors.adders import Adder
from raybow.actors.sources.envs.protocol import Steps
from raybow.common.items import Chunk, ItemSpec, joined
from raybow.common.messages import Arrays, prefixed, under
from raybow.common.specs.env_spec import EnvSpec


class RaggedAdder:
    """Gives each stream an adder of its own, and joins what they cut."""

    def __init__(
        self, make: Callable[[], Adder], item: ItemSpec, spec: EnvSpec, pieces_per_chunk: int
    ) -> None:
        self._adders: dict[int, Adder] = defaultdict(make)
        self._item, self._entries, self._pieces_per_chunk = item, spec.entries, pieces_per_chunk
        self._pieces: list[Chunk] = []

    def add(
        self, stream: int, a_tm1: np.ndarray, explored_tm1: np.ndarray, steps: Steps, memory: np.ndarray
    ) -> None:
        """The arrays have one row."""
        piece = self._adders[stream].add(a_tm1, explored_tm1, steps, memory)
        if piece is not None and piece.size:
            self._pieces.append(piece)

    def take(self) -> Chunk | None:
        if len(self._pieces) < self._pieces_per_chunk:
            return None
        chunk = joined(self._pieces[: self._pieces_per_chunk], self._item, self._entries)
        del self._pieces[: self._pieces_per_chunk]
        return chunk

    def state(self) -> Arrays:
        state = {"streams": np.array(list(self._adders), int), "pieces": np.array(len(self._pieces))}
        for stream, adder in self._adders.items():
            state |= prefixed(f"stream{stream}/", adder.state())
        for index, (frames, items) in enumerate(self._pieces):
            state |= prefixed(f"frames{index}/", frames) | prefixed(f"items{index}/", items)
        return state

    def restore(self, state: Arrays) -> None:
        for stream in state["streams"].tolist():
            self._adders[stream].restore(under(f"stream{stream}/", state))
        self._pieces = [
            Chunk(under(f"frames{index}/", state), under(f"items{index}/", state))
            for index in range(state["pieces"].item())
        ]

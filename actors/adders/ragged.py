"""For streams that do not step together, as the seats of games."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from raybow.actors.adders import Adder
from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.protocol import Moves, Turns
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
        self._movers: list[int] = []  # by row, the stream that the next moves are of
        self._waiting: dict[int, Moves] = {}  # by stream, the move whose outcome its next turn will show

    def add(self, moves: Moves, turns: Turns) -> Chunk | None:
        assert turns.steps.final is None, "A ragged source shows an episode's end as a turn of its own."
        rows = [slice(row, row + 1) for row in range(len(turns.streams))]
        own = [moves.stored(row) for row in rows]
        self._waiting.update(zip(self._movers, own, strict=False))
        self._movers, steps = turns.streams.tolist(), turns.steps
        streams, asked, legal = turns.streams, turns.asked, turns.legal
        types, rewards, discounts = steps.step_type, np.where(steps.moved, steps.reward, 0), steps.discount
        for index in np.flatnonzero(asked | steps.moved).tolist():
            row, stream = rows[index], self._movers[index]
            observation = {name: x[row] for name, x in steps.observation.items()}
            step = Steps(
                types[row],
                rewards[row],
                discounts[row],
                observation,
                None,
                None if steps.elapsed is None else steps.elapsed[row],
            )
            # Adders ignore the move before an episode's first step, so any will do there.
            move = self._waiting.get(stream, own[index])
            piece = self._adders[stream].add(move, Turns(step, step, streams[row], asked[row], legal[row]))
            if piece is not None and piece.size:
                self._pieces.append(piece)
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

"""The actor: runs the loop with the latest weights, and writes chunks to the replay."""

import itertools
import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from raybow.actors.inference.link import Link
from raybow.actors.loop import Finished
from raybow.actors.protocol import ActOrder, ActReport
from raybow.actors.sender import Sender
from raybow.actors.shift import Shift
from raybow.actors.sources.protocol import Moves
from raybow.common import ragged
from raybow.common.config import Config
from raybow.common.items import Chunk
from raybow.common.measures import Measures
from raybow.common.messages import Snapshot, prefixed, under
from raybow.replay.client import Shards
from raybow.replay.layout import Layout

_SECOND_SHIFT = "second/"


class Actor:
    """Under central inference it may have two shifts, of which one steps while the other waits."""

    def __init__(
        self,
        config: Config,
        number: int,
        shifts: list[Shift],
        layout: Layout,
        rng: np.random.Generator,
        *,
        link: Link | None = None,
        first_priorities: Callable[[Chunk], np.ndarray] | None = None,
        log: Shift | None = None,
    ) -> None:
        """`rng` is the one that the shifts' policies draw from.

        A `log` beside simulators gives the first rows, and then one for each step. Its rows are no steps.
        """
        self._log, self._log_start = log, config.data.start_steps
        self._number, self._shifts, self._link, self._rng = number, shifts, link, rng
        self._sender = Sender(config, layout, first_priorities)
        self._turns = itertools.cycle(shifts)
        self._started = False  # at the first order, which may follow a restore
        self._decided: tuple[Shift, Moves] | None = None  # and not yet played
        self._chunks_of_shifts = 0
        if link is not None:
            link.meanwhile = self._play_decided
        # Of the present order.
        self._episodes: list[Finished] = []
        self._inserted: Counter[int] = Counter()

    def connect(self, shards: Shards) -> None:
        self._sender.connect(shards)

    def chunks(self) -> int:
        """A chunk of each shift counts as one."""
        return self._chunks_of_shifts // len(self._shifts)

    def act(self, order: ActOrder) -> ActReport:
        started = time.monotonic()
        last_chunk, deadline = self.chunks() + order.chunks, started + order.seconds
        self._episodes, self._inserted, self._sender.waited_seconds = [], Counter(), 0.0
        self._follow(order)
        loops, link = [shift.loop for shift in self._shifts], self._link
        for loop in loops:
            loop.moves_played, loop.env_seconds = 0, 0.0
        while (
            self.chunks() < last_chunk
            and sum(loop.moves_played for loop in loops) < order.most_steps
            and time.monotonic() < deadline
            and (link is None or link.is_up)
        ):
            shift = next(self._turns)
            if self._log is None or order.progress >= self._log_start:
                self._step(shift)
            if self._log is not None and shift is self._shifts[0]:
                self._send(self._log.play(self._log.loop.decide())[1])
        self._play_decided()
        seats, measures = self._shifts[0].source.seats, Measures()
        ended = Finished.joined(self._episodes, seats)
        measures.add(ended.infos)
        return ActReport(
            steps=sum(loop.moves_played for loop in loops),
            chunks=self.chunks(),
            inserted=dict(self._inserted),
            returns=ended.mean_returns().tolist(),
            faults=[fault for shift in self._shifts for fault in shift.source.envs.take_faults()],
            weights_version=self._shifts[0].behaviour.version,
            busy_seconds=time.monotonic() - started - self._sender.waited_seconds,
            env_seconds=sum(loop.env_seconds for loop in loops),
            measures=measures,
            seat_returns=np.nan_to_num(ended.returns[~ended.failed]) if seats > 1 else None,
        )

    def snapshot(self) -> Snapshot:
        """The unsent steps and the exploration's state. Environments start anew after a restore."""
        self._sender.flush()
        first, *second = self._shifts
        values = {"rng": self._rng.bit_generator.state, "chunks": self._chunks_of_shifts}
        arrays = first.state() | prefixed(_SECOND_SHIFT, second[0].state() if second else {})
        return Snapshot(values | {"shifts": len(self._shifts)}, ragged.flattened(arrays))

    def restore(self, snapshot: Snapshot) -> None:
        values, arrays = snapshot.values, ragged.restored(snapshot.arrays)
        if values.get("shifts", 1) != len(self._shifts):
            return
        self._rng.bit_generator.state, self._chunks_of_shifts = values["rng"], values["chunks"]
        first = {name: array for name, array in arrays.items() if not name.startswith(_SECOND_SHIFT)}
        for shift, state in zip(self._shifts, (first, under(_SECOND_SHIFT, arrays)), strict=False):
            shift.restore(state)

    def close(self) -> None:
        for shift in self._shifts:
            shift.source.envs.close()
        if self._link is not None:
            self._link.close()

    def _follow(self, order: ActOrder) -> None:
        if self._link is not None and order.inference is not None:
            self._link.connect(order.inference)
        for shift in filter(None, (*self._shifts, self._log)):
            shift.behaviour.follow(order, order.actors * len(self._shifts))
            if not self._started:
                self._send(shift.start())
        self._started = True

    def _step(self, shift: Shift) -> None:
        moves = shift.loop.decide()
        self._play_decided()  # The link has done that, unless no action was needed.
        self._decided = shift, moves
        if len(self._shifts) == 1:
            self._play_decided()

    def _play_decided(self) -> None:
        if self._decided is not None:
            (shift, moves), self._decided = self._decided, None
            finished, chunk = shift.play(moves)
            self._send(chunk)
            if finished is not None:
                self._episodes.append(finished)

    def _send(self, chunk: Chunk | None) -> None:
        self._chunks_of_shifts += chunk is not None
        if chunk is None or not chunk.size:
            return
        self._inserted += self._sender.send(chunk, self._number + self._chunks_of_shifts)

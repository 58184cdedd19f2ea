"""The actor of a run whose simulators call in. It answers them between its orders too."""

import time
from collections import Counter

from raybow.actors.calls.server import Address, Server
from raybow.actors.calls.switchboard import Switchboard
from raybow.actors.exploration.behaviour import Behaviour
from raybow.actors.protocol import ActOrder, ActReport, Scored
from raybow.actors.sender import Sender
from raybow.common.messages import Arrays, Snapshot
from raybow.replay.client import Shards


class Host:
    """A switchboard behind its server, as an evaluation sees it."""

    def __init__(self, board: Switchboard, address: Address) -> None:
        self._board, self._server = board, Server(board, address)
        self.address = self._server.address

    def begin_trial(self, weights: Arrays | None) -> None:
        with self._board.lock:
            self._board.begin_trial(weights)

    def scored(self, most: int) -> Scored:
        self.ping()
        with self._board.lock:
            return self._board.scored(most)

    def ping(self) -> None:
        if self._server.failure.done():
            self._server.failure.result()

    def close(self) -> None:
        self._server.close()


class CalledActor(Host):
    """An order only collects the chunks that have come about. Until its first, it plays untrained weights."""

    def __init__(self, board: Switchboard, address: Address, behaviour: Behaviour, sender: Sender) -> None:
        super().__init__(board, address)
        self._behaviour, self._sender, self._chunks = behaviour, sender, 0

    def connect(self, shards: Shards) -> None:
        self._sender.connect(shards)

    def chunks(self) -> int:
        return self._chunks

    def act(self, order: ActOrder) -> ActReport:
        self.ping()
        board, started = self._board, time.monotonic()
        with board.lock:
            self._behaviour.follow(order, 1)
            board.note_training()
            board.lock.wait_for(lambda: board.chunks, order.seconds)
            chunks = [board.chunks.popleft() for _ in range(min(order.chunks, len(board.chunks)))]
            returns = [board.returns.popleft() for _ in range(len(board.returns))]
        waited, inserted = time.monotonic() - started, Counter[int]()
        for chunk in chunks:
            self._chunks += 1
            inserted += self._sender.send(chunk, self._chunks)
        steps = sum(map(self._sender.steps_in, chunks))
        return ActReport(
            steps, self._chunks, dict(inserted), returns, [], self._behaviour.version, waited, waited
        )

    def snapshot(self) -> Snapshot:
        """Its callers begin anew after a restore, so their unsent steps are not kept."""
        self._sender.flush()
        return Snapshot({"chunks": self._chunks}, {})

    def restore(self, snapshot: Snapshot) -> None:
        self._chunks = snapshot.values["chunks"]

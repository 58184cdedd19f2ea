"""The inference worker: serves the actors on a thread, and takes new weights between two batches."""

import contextlib
import threading

from raybow.actors.inference.batcher import Batcher
from raybow.actors.inference.protocol import Endpoint
from raybow.actors.inference.server import Server
from raybow.actors.inference.slot import Slot
from raybow.common.messages import SharedWeights, WorkerLost
from raybow.common.networks.architecture import Architecture


class Inference:
    def __init__(
        self, architecture: Architecture, rows: int, present: Batcher, earlier: Batcher | None, device: str
    ) -> None:
        """A request has so many `rows`. `earlier` is for the earlier policies of a game."""
        self.device = device
        self._architecture, self._rows, self._present, self._earlier = architecture, rows, present, earlier
        self._between_batches = threading.Lock()
        self._serving: tuple[Server, threading.Thread] | None = None
        self._error: Exception | None = None

    def listen(self, host: str) -> Endpoint:
        server = Server(self._architecture, self._rows, host)
        self._serving = server, threading.Thread(target=self._serve, args=(server,), daemon=True)
        self._serving[1].start()
        return server.endpoint

    def follow(self, weights: SharedWeights | None, past: SharedWeights | None) -> bool:
        for batcher, shared in ((self._present, weights), (self._earlier, past)):
            if batcher is not None and shared is not None:
                with contextlib.suppress(WorkerLost):  # Serve on with the weights at hand.
                    fetched = shared.fetch()
                    with self._between_batches:
                        batcher.load(fetched)
        self.ping()
        return self._present.version is not None

    def ping(self) -> None:
        """Shares the serving thread's fate: it hangs with it, or raises its error."""
        with self._between_batches:
            if self._error is not None:
                raise self._error

    def close(self) -> None:
        if self._serving is not None:
            server, thread = self._serving
            server.wanted = False
            thread.join()

    def _serve(self, server: Server) -> None:
        try:
            server.serve(self._answer)
        except Exception as error:
            self._error = error

    def _answer(self, slots: list[Slot]) -> None:
        with self._between_batches:
            if self._earlier is not None and self._earlier.version is not None:
                self._earlier.answer([slot for slot in slots if slot.earlier[0]])
                slots = [slot for slot in slots if not slot.earlier[0]]
            self._present.answer(slots)

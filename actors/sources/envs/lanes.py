"""Runs one job per environment: in turn, or on a thread each if the environments mostly wait."""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

Job = Callable[[int], None]

# Handing a job to a thread and back takes tens of microseconds, so shorter steps have nothing to gain.
_MIN_WAIT_SECONDS = 2e-4
_TRIAL_ROUNDS = 4
_TRIAL_SECONDS = 0.5


class _Round:
    """One job on several threads. Only the last to finish wakes the caller."""

    def __init__(self, job: Job, rows: int) -> None:
        self._job, self._left, self._lock = job, rows, threading.Lock()
        self.errors: dict[int, BaseException] = {}
        self.done = threading.Event()

    def do(self, row: int) -> None:
        try:
            self._job(row)
        except BaseException as error:
            self.errors[row] = error
        with self._lock:
            self._left -= 1
            if not self._left:
                self.done.set()


class Lanes:
    """With `concurrent=None`, the first rounds of `run_timed` decide.

    A busy machine also makes the wall clock outrun the CPU clock, so that only earns threads a trial. They
    stay if they are really faster. Each side counts with its best round, which other load disturbs least.
    """

    def __init__(self, size: int, concurrent: bool | None) -> None:
        self.concurrent = bool(concurrent)
        self.deciding = concurrent is None and size > 1
        self._size = size
        self._inboxes: list[SimpleQueue[_Round | None]] = []
        self._walls: list[float] = []
        self._cpu = 0.0
        self._in_turn = 0.0

    def run(self, job: Job, rows: Sequence[int], timeout_seconds: float | None = None) -> None:
        """Raises the error of the first row that has one. After the timeout, threads are left to it."""
        if not self.concurrent:
            for row in rows:
                job(row)
            return
        if not self._inboxes:
            self._start()
        work = _Round(job, len(rows))
        for row in rows:
            self._inboxes[row].put(work)
        if rows:
            work.done.wait(timeout_seconds)
        if work.errors:
            raise work.errors[min(work.errors)]

    def run_timed(self, job: Job, rows: Sequence[int]) -> None:
        wall, cpu = time.perf_counter(), time.thread_time()
        self.run(job, rows)
        self._walls.append((time.perf_counter() - wall) / len(rows))
        self._cpu += (time.thread_time() - cpu) / len(rows)
        if len(self._walls) < _TRIAL_ROUNDS and sum(self._walls) * len(rows) < _TRIAL_SECONDS:
            return
        best = min(self._walls)
        if self.concurrent:
            self.concurrent, self.deciding = best < 0.7 * self._in_turn, False
            if not self.concurrent:
                self.stop()
        else:
            waits = best > _MIN_WAIT_SECONDS and self._cpu < 0.5 * sum(self._walls)
            self.concurrent = self.deciding = waits
            self._in_turn, self._walls = best, []

    def stop(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        self._inboxes = []

    def _start(self) -> None:
        # Not a pool: an environment keeps its thread, which some need, and one that hangs cannot block exit.
        for row in range(self._size):
            self._inboxes.append(SimpleQueue())
            threading.Thread(
                target=_serve, args=(row, self._inboxes[row]), name=f"env-{row}", daemon=True
            ).start()


def _serve(row: int, inbox: SimpleQueue[_Round | None]) -> None:
    while work := inbox.get():
        work.do(row)

"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop, and a second one into an exit."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from raybow.runtime.ray.local import kill_private_ray

# Wrappers often send a signal twice, to the process and to its group. Within this time it counts once.
# A closing terminal may send SIGHUP several times, which never forces an exit.
_ECHO_SECONDS: dict[int, float] = {signal.SIGINT: 0.05, signal.SIGTERM: 5.0, signal.SIGHUP: math.inf}


class StopSignals:
    """Leaving the block raises what the signal would have: `KeyboardInterrupt`, or `SystemExit`."""

    def __init__(self, before_exit: Callable[[], None]) -> None:
        self._before_exit = before_exit
        self._received: int | None = None
        self._received_at = 0.0
        self._previous: dict[int, Any] = {}

    def received(self) -> bool:
        return self._received is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            numbers = _ECHO_SECONDS.keys() - ({signal.SIGHUP} if nohup else set())
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if kind is None and self._received is not None:
            _drop_unwritable_output()
            raise KeyboardInterrupt if self._received == signal.SIGINT else SystemExit(128 + self._received)

    def _handle(self, number: int, _frame: object) -> None:
        if self._received is None:
            self._received, self._received_at = number, time.monotonic()
        elif time.monotonic() - self._received_at > _ECHO_SECONDS[number]:
            try:
                kill_private_ray()
                self._before_exit()
            finally:
                os._exit(128 + number)


def _drop_unwritable_output() -> None:
    """If the terminal or a pipe's reader is gone, Python's last flush would make the exit status 120."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
